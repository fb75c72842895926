//! A readable description of a dataset's stages.

use std::fmt;
use std::sync::Arc;

/// A stage, with those that feed it. It prints as an indented tree, the last stage first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Graph {
    /// The name of the function that made it.
    pub name: &'static str,
    /// The stage's settings by name, as text.
    pub settings: Vec<(&'static str, String)>,
    /// The stages that it reads.
    pub inputs: Arc<[Graph]>,
}

impl Graph {
    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let settings: Vec<_> = self.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        write!(f, "{:indent$}{}({})", "", self.name, settings.join(", "))?;
        self.inputs.iter().try_for_each(|input| writeln!(f).and_then(|()| input.write(f, indent + 2)))
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}
