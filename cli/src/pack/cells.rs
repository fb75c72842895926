//! The type of a spreadsheet's column, which is the one that all its cells have.

use tarfeed::Value;

/// What stands for no value in a column of numbers or flags, in any letter case.
const BLANKS: [&str; 6] = ["", "#n/a", "n/a", "na", "nan", "null"];
/// What spreadsheets put between groups of three digits.
const GROUP_MARKS: [char; 6] = [',', '.', ' ', '\u{A0}', '\u{202F}', '\''];

/// A cell's text, after the number of its line.
type Cell<'a> = (u64, &'a str);

/// The type of a column.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Flag,
    Whole,
    /// A decimal number, with its decimal mark.
    Decimal(char),
}

impl Kind {
    /// Returns the column's type. The error is a cell in a column of numbers that could be read in two ways or only
    /// as text.
    pub(super) fn of<'a>(cells: &[Cell<'a>], delimiter: u8) -> Result<Self, Cell<'a>> {
        let is_filled = |(_, cell): &Cell| !BLANKS.iter().any(|blank| cell.eq_ignore_ascii_case(blank));
        let filled = || cells.iter().copied().filter(is_filled);
        // Where a comma is the decimal mark, spreadsheets part cells by semicolons.
        let with_comma = (delimiter != b',').then_some(Self::Decimal(','));
        let mut kinds = [Self::Flag, Self::Whole, Self::Decimal('.')].into_iter().chain(with_comma);
        let kind = kinds
            .find(|kind| filled().next().is_some() && filled().all(|(_, cell)| kind.parse(cell).is_some()));

        let is_plain =
            |cell: &str| ['.', ','].into_iter().any(|mark| Self::Decimal(mark).parse(cell).is_some());
        let unclear = match kind {
            Some(Self::Decimal(',')) if delimiter != b';' => filled().find(|(_, cell)| cell.contains(',')),
            Some(Self::Decimal(mark)) if delimiter == b';' => {
                let marked = || filled().filter(|(_, cell)| cell.contains(mark));
                marked().next().filter(|_| marked().all(|(_, cell)| is_formatted(cell)))
            }
            None if filled().any(|(_, cell)| is_plain(cell))
                && filled().all(|(_, cell)| is_plain(cell) || is_formatted(cell)) =>
            {
                filled().find(|(_, cell)| is_formatted(cell))
            }
            _ => None,
        };
        unclear.map_or(Ok(kind.unwrap_or(Self::Text)), Err)
    }

    /// Returns a cell's value. A blank among numbers or flags is null.
    pub(super) fn value(self, cell: &str) -> Value {
        self.parse(cell).unwrap_or(Value::Null)
    }

    fn parse(self, cell: &str) -> Option<Value> {
        // Codes such as 007 and +44, and numbers too long for their type, would not read back.
        let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        let is_number = matches!(digits, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.' | b',', ..]);
        match self {
            Self::Text => Some(cell.into()),
            Self::Flag => cell.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
            Self::Whole => cell.parse().ok().filter(|_| is_number).map(Value::Int),
            Self::Decimal(_) if digits.len() > 15 && digits.iter().all(u8::is_ascii_digit) => None,
            Self::Decimal(',') if cell.contains('.') => None,
            Self::Decimal(mark) => {
                let number = cell.replace(mark, ".").parse::<f64>().ok();
                number.filter(|number| is_number && number.is_finite() || digits == b"inf").map(Value::Float)
            }
        }
    }
}

/// Returns whether it looks like a number as a spreadsheet shows one: in groups of digits, or with an accountant's
/// sign.
fn is_formatted(cell: &str) -> bool {
    let unsigned = cell.trim_start_matches(['-', '\u{2212}', '(']).trim_end_matches(['-', ')']);
    let groups: Vec<_> = unsigned.split(GROUP_MARKS).collect();
    let are_digits =
        groups.iter().all(|group| !group.is_empty() && group.bytes().all(|byte| byte.is_ascii_digit()));
    let is_grouped = matches!(groups[..], [first, second, ..] if first.len() <= 3 && !first.starts_with('0') && second.len() == 3);
    are_digits && (is_grouped || unsigned != cell.strip_prefix('-').unwrap_or(cell))
}
