//! What each computing instruction does, as NVIDIA's "Parallel Thread Execution ISA" defines it.

use std::cmp::Ordering;

use super::Lanes;

/// An instruction's work on up to four operands, in all lanes at once.
pub(super) type Function = Box<dyn Fn([&Lanes; 4]) -> Lanes + Send + Sync>;

/// A type, such as `s32`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Type {
    class: Class,
    pub(super) bits: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Unsigned,
    Signed,
    Float,
}

impl Type {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => (Class::Unsigned, "1"),
            ("b" | "u", bits) => (Class::Unsigned, bits),
            ("s", bits) => (Class::Signed, bits),
            ("f", bits @ ("32" | "64")) => (Class::Float, bits),
            _ => return None,
        };
        Some(Self { class, bits: bits.parse().ok()? })
    }

    pub(super) fn size(self) -> usize {
        self.bits as usize / 8
    }

    /// Returns the whole number that a register holds, extended to 64 bits by its sign if it has one.
    #[inline]
    pub(super) fn extended(self, register: u64) -> u64 {
        let sign = u64::from(self.class == Class::Signed) << (self.bits - 1);
        ((register & u64::MAX >> (64 - self.bits)) ^ sign).wrapping_sub(sign)
    }

    /// Returns a number that sorts as the register's whole number does.
    #[inline]
    fn rank(self, register: u64) -> u64 {
        self.extended(register) ^ u64::from(self.class == Class::Signed) << 63
    }

    fn float(self, register: u64) -> f64 {
        if self.bits == 32 { f32::from_bits(register as u32).into() } else { f64::from_bits(register) }
    }

    /// Rounds to this type. One operation on two `f32`, done in `f64`, still rounds as if it had been done in `f32`.
    fn of_float(self, value: f64) -> u64 {
        if self.bits == 32 { (value as f32).to_bits().into() } else { value.to_bits() }
    }
}

fn each(lane: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Function {
    Box::new(move |[a, b, c, d]| std::array::from_fn(|n| lane([a[n], b[n], c[n], d[n]])))
}

/// Returns the function of an instruction, whose name is given without its last type.
pub(super) fn function(name: &[&str], kind: Type) -> Option<Function> {
    match name {
        ["mov"] | ["cvta", "to", "global"] => Some(each(|[a, ..]| a)),
        ["selp"] => Some(each(|[a, b, predicate, _]| if predicate & 1 == 1 { a } else { b })),
        ["cvt", rounding @ .., to] => conversion(rounding, Type::parse(to)?, kind),
        ["setp", relation] => comparison(relation, kind),
        _ if kind.class == Class::Float => of_floats(name, kind),
        _ => of_integers(name, kind).or_else(|| of_bits(name, kind)),
    }
}

fn of_integers(name: &[&str], kind: Type) -> Option<Function> {
    let value = move |register| kind.extended(register);
    Some(match name {
        ["add"] => each(|[a, b, ..]| a.wrapping_add(b)),
        ["sub"] => each(|[a, b, ..]| a.wrapping_sub(b)),
        ["neg"] => each(|[a, ..]| a.wrapping_neg()),
        ["abs"] => each(move |[a, ..]| (value(a) as i64).unsigned_abs()),
        ["mul", "lo"] => each(|[a, b, ..]| a.wrapping_mul(b)),
        ["mul", "wide"] => each(move |[a, b, ..]| value(a).wrapping_mul(value(b))),
        ["mad", "lo"] => each(|[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c)),
        ["min"] => each(move |[a, b, ..]| if kind.rank(a) < kind.rank(b) { a } else { b }),
        ["max"] => each(move |[a, b, ..]| if kind.rank(a) > kind.rank(b) { a } else { b }),
        // A GPU gives some value for a division by zero, and does not stop.
        ["div"] if kind.class == Class::Unsigned => {
            each(move |[a, b, ..]| value(a).checked_div(value(b)).unwrap_or(!0))
        }
        ["rem"] if kind.class == Class::Unsigned => {
            each(move |[a, b, ..]| value(a).checked_rem(value(b)).unwrap_or(!0))
        }
        _ => return None,
    })
}

fn of_bits(name: &[&str], kind: Type) -> Option<Function> {
    let low_bits = |count: u64| (1 << (count & 0xFF).min(32)) - 1;
    let is_word = kind == Type { class: Class::Unsigned, bits: 32 };
    Some(match name {
        ["and"] => each(|[a, b, ..]| a & b),
        ["or"] => each(|[a, b, ..]| a | b),
        ["xor"] => each(|[a, b, ..]| a ^ b),
        ["not"] => each(|[a, ..]| !a),
        ["shl"] => each(|[a, count, ..]| a.unbounded_shl(count as u32)),
        ["shr"] if kind.class == Class::Signed => {
            each(move |[a, count, ..]| (kind.extended(a) as i64).unbounded_shr(count as u32) as u64)
        }
        ["shr"] => each(move |[a, count, ..]| kind.extended(a).unbounded_shr(count as u32)),
        ["shf", "l", "wrap"] if is_word => {
            each(move |[low, high, count, _]| (high << 32 | kind.extended(low)) << (count % 32) >> 32)
        }
        ["bfe"] if is_word => each(move |[a, start, len, _]| {
            kind.extended(a).unbounded_shr(start as u32 & 0xFF) & low_bits(len)
        }),
        ["bfi"] if is_word => each(move |[field, base, start, len]| {
            let moved = |bits: u64| bits.unbounded_shl(start as u32 & 0xFF);
            base & !moved(low_bits(len)) | moved(field & low_bits(len))
        }),
        ["prmt"] if is_word => each(move |[low, high, selectors, _]| {
            let bytes = (high << 32 | kind.extended(low)).to_le_bytes();
            let pick = |selector: u64| match bytes[selector as usize % 8] {
                byte if selector & 8 == 0 => byte,
                byte => (byte as i8 >> 7) as u8,
            };
            u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(selectors >> shift))).into()
        }),
        _ => return None,
    })
}

/// Only instructions that name their rounding are known, since a driver may fuse the others.
fn of_floats(name: &[&str], kind: Type) -> Option<Function> {
    let operation: fn(f64, f64) -> f64 = match name {
        ["add", "rn"] => |a, b| a + b,
        ["mul", "rn"] => |a, b| a * b,
        ["div", "rn"] => |a, b| a / b,
        ["max"] => f64::max,
        ["abs"] => |a, _| a.abs(),
        ["neg"] => |a, _| -a,
        _ => return None,
    };
    Some(each(move |[a, b, ..]| kind.of_float(operation(kind.float(a), kind.float(b)))))
}

fn comparison(relation: &str, kind: Type) -> Option<Function> {
    let (relation, if_unordered) = relation.strip_suffix('u').map_or((relation, false), |rest| (rest, true));
    let (less, equal, greater) = match relation {
        "eq" => (false, true, false),
        "ne" => (true, false, true),
        "lt" => (true, false, false),
        "le" => (true, true, false),
        "gt" => (false, false, true),
        "ge" => (false, true, true),
        _ => return None,
    };
    let holds = move |order: Ordering| order.is_lt() & less | order.is_eq() & equal | order.is_gt() & greater;
    Some(match kind.class {
        Class::Float => each(move |[a, b, ..]| {
            kind.float(a).partial_cmp(&kind.float(b)).map_or(if_unordered, holds).into()
        }),
        _ => each(move |[a, b, ..]| holds(kind.rank(a).cmp(&kind.rank(b))).into()),
    })
}

fn conversion(rounding: &[&str], to: Type, from: Type) -> Option<Function> {
    let is_int = to == Type { class: Class::Signed, bits: 32 };
    Some(match (rounding, to.class == Class::Float, from.class == Class::Float) {
        ([], false, false) => each(move |[a, ..]| to.extended(from.extended(a))),
        (["rn"], true, false) if from.bits <= 32 => {
            each(move |[a, ..]| to.of_float(from.extended(a) as i64 as f64))
        }
        (["rzi"], false, true) if is_int => each(move |[a, ..]| from.float(a) as i32 as u64),
        (["rmi"], false, true) if is_int => each(move |[a, ..]| from.float(a).floor() as i32 as u64),
        _ => return None,
    })
}
