//! Reads PTX as NVRTC lays it out, with one statement on each line.

use std::collections::HashMap;

use super::arithmetic::{self, Type};
use super::{Action, Barrier, Initial, Instruction, Kernel, Place, Register};
use crate::Fault;

/// Returns the kernels of a module.
pub(crate) fn parse(text: &str) -> Result<Vec<Kernel>, Fault> {
    let lines = |text| {
        let statements = str::lines(text).filter_map(|line| line.split("//").next());
        statements.map(|line| line.trim().trim_end_matches([';', ','])).filter(|line| !line.is_empty())
    };
    text.split(".visible .entry ").skip(1).map(|entry| kernel(&lines(entry).collect::<Vec<_>>())).collect()
}

fn kernel(lines: &[&str]) -> Result<Kernel, Fault> {
    let mut parser = Parser::default();
    parser.kernel.name = lines[0].trim_end_matches('(').into();
    let unknown = |line: &str| format!("the stand-in does not know `{line}`");
    let mut statements = Vec::new();
    for &line in &lines[1..] {
        match line.strip_suffix(':') {
            Some(label) => _ = parser.labels.insert(label, statements.len()),
            None if line.starts_with('.') => parser.directive(line).ok_or_else(|| unknown(line))?,
            None if matches!(line, ")" | "{" | "}") => {}
            None => statements.push(line),
        }
    }
    for line in statements {
        let instruction = parser.instruction(line).ok_or_else(|| unknown(line))?;
        parser.kernel.instructions.push(instruction);
    }
    Ok(parser.kernel)
}

#[derive(Default)]
struct Parser<'a> {
    kernel: Kernel,
    /// The instruction that follows each label.
    labels: HashMap<&'a str, usize>,
    parameters: Vec<&'a str>,
    shared: Vec<&'a str>,
    registers: HashMap<&'a str, Register>,
}

impl<'a> Parser<'a> {
    fn directive(&mut self, line: &'a str) -> Option<()> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [".reg" | ".pragma" | ".minnctapersm", ..] => {}
            [".maxntid", threads, "1,", "1"] => {
                self.kernel.max_threads = Some(threads.trim_end_matches(',').parse().ok()?)
            }
            [space @ (".param" | ".shared"), .., kind, variable] => {
                let (name, count) = variable.trim_end_matches(']').split_once('[').unwrap_or((variable, "1"));
                let (names, sizes) = match space {
                    ".param" => (&mut self.parameters, &mut self.kernel.parameter_sizes),
                    _ => (&mut self.shared, &mut self.kernel.shared_sizes),
                };
                names.push(name);
                sizes.push(Type::parse(kind.strip_prefix('.')?)?.size() * count.parse::<usize>().ok()?);
            }
            _ => return None,
        }
        Some(())
    }

    fn instruction(&mut self, line: &'a str) -> Option<Instruction> {
        let mut words = line.split([' ', '\t', ',', '{', '}']).filter(|word| !word.is_empty()).peekable();
        let guard = match words.next_if(|word| word.starts_with('@')) {
            Some(guard) => Some((self.register(guard.trim_start_matches(['@', '!']))?, !guard.contains('!'))),
            None => None,
        };
        let name: Vec<_> = words.next()?.split('.').collect();
        let action = self.action(&name, &words.collect::<Vec<_>>())?;
        Some(Instruction { guard, action, text: line.split_whitespace().collect::<Vec<_>>().join(" ") })
    }

    fn action(&mut self, name: &[&str], operands: &[&'a str]) -> Option<Action> {
        Some(match (name, operands) {
            (["ret"], []) => Action::Return,
            (["bra"] | ["bra", "uni"], [label]) => Action::Branch(*self.labels.get(label)?),
            (["bar", "sync"], ["0"]) => Action::Barrier(Barrier::Block),
            (["bar", "warp", "sync"], [members]) => {
                Action::Barrier(Barrier::Warp { members: self.register(members)? })
            }
            (["vote", "sync", "any", "pred"], _) => {
                let [result, predicate, members] = self.registers(operands)?.try_into().ok()?;
                Action::Barrier(Barrier::Any { members, result, predicate })
            }
            (["ld", "param", kind], [result, address]) => {
                let (name, offset) = split_address(address)?;
                let number = self.parameters.iter().position(|&other| other == name)?;
                let (result, kind) = (self.register(result)?, Type::parse(kind)?);
                Action::Parameter { result, kind, number, offset: offset.try_into().ok()? }
            }
            (["ld", space, .., kind], [results @ .., address]) => {
                Action::Load(self.place(space, kind, address)?, self.registers(results)?)
            }
            (["st", space, .., kind], [address, values @ ..]) => {
                Action::Store(self.place(space, kind, address)?, self.registers(values)?)
            }
            (["atom", space, operation, kind], [result, address, operand]) => {
                let place = self.place(space, kind, address)?;
                let function = arithmetic::function(&[operation], place.kind)?;
                Action::Atomic {
                    place,
                    function,
                    result: self.register(result)?,
                    operand: self.register(operand)?,
                }
            }
            (["mov", kind], [parts @ .., whole]) if parts.len() > 1 => {
                // A packing has its parts last, and so its narrow registers. It is not known here.
                let bits =
                    Type::parse(kind).filter(|_| !whole.starts_with("%rs"))?.bits as usize / parts.len();
                Action::Unpack { parts: self.registers(parts)?, bits, whole: self.register(whole)? }
            }
            ([name @ .., kind], [result, given @ ..]) => {
                let (given, function) =
                    (self.registers(given)?, arithmetic::function(name, Type::parse(kind)?)?);
                let operands = std::array::from_fn(|n| given.get(n).copied().unwrap_or_default());
                Action::Compute { function, result: self.register(result)?, operands }
            }
            _ => return None,
        })
    }

    fn place(&mut self, space: &str, kind: &str, address: &'a str) -> Option<Place> {
        let (base, offset) = split_address(address).filter(|_| matches!(space, "global" | "shared"))?;
        Some(Place {
            is_shared: space == "shared",
            kind: Type::parse(kind)?,
            base: self.register(base)?,
            offset,
        })
    }

    fn registers(&mut self, operands: &[&'a str]) -> Option<Vec<Register>> {
        operands.iter().map(|operand| self.register(operand)).collect()
    }

    fn register(&mut self, operand: &'a str) -> Option<Register> {
        if !self.registers.contains_key(operand) {
            self.kernel.registers.push(self.initial(operand)?);
            self.registers.insert(operand, self.kernel.registers.len() - 1);
        }
        Some(self.registers[operand])
    }

    fn initial(&self, operand: &str) -> Option<Initial> {
        Some(match operand {
            "%tid.x" => Initial::Thread,
            "%ctaid.x" => Initial::Block(0),
            "%ctaid.y" => Initial::Block(1),
            "%nctaid.x" => Initial::Grid(0),
            "%nctaid.y" => Initial::Grid(1),
            _ if operand.starts_with('%') && operand.ends_with(|last: char| last.is_ascii_digit()) => {
                Initial::Undefined
            }
            _ if operand.starts_with("0d") || operand.starts_with("0f") => {
                Initial::Constant(u64::from_str_radix(&operand[2..], 16).ok()?)
            }
            _ => match self.shared.iter().position(|&name| name == operand) {
                Some(number) => Initial::Shared(number),
                None => Initial::Constant(operand.parse::<i128>().ok()? as u64),
            },
        })
    }
}

/// Splits `[base+offset]`.
fn split_address(address: &str) -> Option<(&str, i64)> {
    let inside = address.strip_prefix('[')?.strip_suffix(']')?;
    let (base, offset) = inside.split_once('+').unwrap_or((inside, "0"));
    Some((base, offset.parse().ok()?))
}
