//! The grammar of a model file.

use super::Parser;
use crate::error::Result;
use crate::expr::Type;
use crate::prism::lexer::Token;
use crate::prism::source::Span;
use crate::prism::syntax::{
    Body, Command, Content, Declaration, ModelFile, Module, Named, RewardItem, Rewards, System, SystemBlock, Update,
};

const OTHER_MODEL_TYPES: &[&str] =
    &["dtmc", "probabilistic", "mdp", "nondeterministic", "pta", "pomdp", "popta", "ma", "ctmdp", "smg", "csg", "lts"];

impl Parser<'_> {
    pub fn model_file(mut self) -> Result<ModelFile> {
        let mut file = ModelFile::default();
        let (beginning, mut is_ctmc) = (self.here(), false);
        while self.token() != Token::End {
            if self.sees_constant() {
                file.constants.push(self.constant()?);
                continue;
            }
            let keyword = self.take();
            match keyword.text() {
                "ctmc" | "stochastic" => is_ctmc = true,
                "formula" => file.formulas.push(self.formula()?),
                "label" => file.labels.push(self.label()?),
                "global" => file.globals.push(self.declaration()?),
                "module" => file.modules.push(self.module()?),
                "rewards" => file.rewards.push(self.rewards()?),
                "init" if file.initial.is_none() => {
                    file.initial = Some(self.expression()?);
                    self.expect("endinit")?;
                }
                "init" => return Err(keyword.error("a model has only one `init` block")),
                "system" => file.systems.push(self.system_block(keyword)?),
                word if OTHER_MODEL_TYPES.contains(&word) => {
                    return Err(keyword.error(format!("the model's type is `{word}`, and only a `ctmc` can be solved")));
                }
                _ => {
                    self.position -= 1;
                    return Err(self.expected("`ctmc`, `const`, `formula`, `global`, `module`, `label` or `rewards`"));
                }
            }
        }
        if !is_ctmc {
            return Err(
                beginning.error("a model with no type is an MDP; begin it with `ctmc` if its numbers are rates")
            );
        }
        if file.modules.is_empty() {
            return Err(beginning.error("the model has no module"));
        }
        Ok(file)
    }

    fn declaration(&mut self) -> Result<Declaration> {
        let name = self.name()?;
        self.expect(":")?;
        let (kind, range) = if self.accept("bool") {
            (Type::Bool, None)
        } else if self.accept("int") {
            (Type::Int, None)
        } else if self.accept("[") {
            let low = self.expression()?;
            self.expect("..")?;
            let high = self.expression()?;
            self.expect("]")?;
            (Type::Int, Some((low, high)))
        } else {
            return Err(self.expected("a range such as `[0..9]`, `bool` or `int`"));
        };
        let initial = if self.accept("init") { Some(self.expression()?) } else { None };
        self.expect(";")?;
        Ok(Declaration { name, kind, range, initial })
    }

    fn module(&mut self) -> Result<Module> {
        let name = self.name()?;
        if self.accept("=") {
            let base = self.name()?;
            self.expect("[")?;
            let renames = self.list(&[","], |parser| parser.pair(&["="]))?;
            self.expect("]")?;
            self.expect("endmodule")?;
            return Ok(Module { name, content: Content::Copy { base, renames } });
        }
        let mut body = Body { variables: Vec::new(), commands: Vec::new() };
        while !self.accept("endmodule") {
            if self.peek() == "[" {
                body.commands.push(self.command()?);
            } else if self.ahead(1).1 == ":" {
                body.variables.push(self.declaration()?);
            } else {
                return Err(self.expected("a variable, a command that begins with `[`, or `endmodule`"));
            }
        }
        Ok(Module { name, content: Content::Body(body) })
    }

    fn pair(&mut self, separator: &[&str]) -> Result<(Span, Span)> {
        let old = self.name()?;
        if !self.accept_all(separator) {
            return Err(self.expected(&format!("`{}`", separator.concat())));
        }
        Ok((old, self.name()?))
    }

    /// `[a]` or `[]`.
    fn action(&mut self) -> Result<Option<Span>> {
        self.expect("[")?;
        let action = if self.peek() == "]" { None } else { Some(self.name()?) };
        self.expect("]")?;
        Ok(action)
    }

    fn command(&mut self) -> Result<Command> {
        let start = self.position;
        let action = self.action()?;
        let guard = self.expression()?;
        self.expect("->")?;
        let updates = if self.sees(&["true", ";"]) || (self.peek() == "(" && self.ahead(2).1 == "'") {
            vec![Update { rate: None, assignments: self.assignments()? }]
        } else {
            self.list(&["+"], |parser| {
                let rate = Some(parser.expression()?);
                parser.expect(":")?;
                Ok(Update { rate, assignments: parser.assignments()? })
            })?
        };
        self.expect(";")?;
        Ok(Command { span: self.since(start), action, guard, updates })
    }

    fn assignments(&mut self) -> Result<Vec<Named>> {
        if self.accept("true") {
            return Ok(Vec::new());
        }
        self.list(&["&"], |parser| {
            if !parser.accept("(") {
                return Err(parser.expected("an assignment in parentheses, such as `(x'=x+1)`"));
            }
            let name = parser.name()?;
            parser.expect("'")?;
            parser.expect("=")?;
            let value = parser.expression()?;
            parser.expect(")")?;
            Ok(Named { name, value })
        })
    }

    fn rewards(&mut self) -> Result<Rewards> {
        let mut rewards = Rewards { name: self.quoted(), items: Vec::new() };
        while !self.accept("endrewards") {
            let action = if self.peek() == "[" { Some(self.action()?) } else { None };
            let guard = self.expression()?;
            self.expect(":")?;
            let value = self.expression()?;
            self.expect(";")?;
            rewards.items.push(RewardItem { action, guard, value });
        }
        Ok(rewards)
    }

    fn system_block(&mut self, keyword: Span) -> Result<SystemBlock> {
        // A name in quotes is the block's own, unless an operator or the end follows it.
        let is_named = !matches!(self.ahead(1).1, "|" | "/" | "{" | "endsystem");
        let name = if is_named { self.quoted() } else { None };
        let system = self.system()?;
        self.expect("endsystem").map(|()| SystemBlock { keyword, name, system })
    }

    fn system(&mut self) -> Result<System> {
        let start = self.position;
        let interleaved = |parser: &mut Self| parser.list(&["|", "|", "|"], Self::system_pair);
        let mut groups = self.nested(|parser| parser.list(&["|", "|"], interleaved))?;
        let mixed = (groups.len() > 1 && groups[0].len() > 1).then(|| groups.remove(0));
        let join = |parts| single_or(parts, |parts| System::Interleaved(parts, Vec::new()));
        let parts = groups.into_iter().map(join).collect();
        Ok(match mixed {
            Some(first) => System::Mixed(self.since(start), first, parts),
            None => single_or(parts, System::Synchronised),
        })
    }

    fn system_pair(&mut self) -> Result<System> {
        let left = self.system_operand()?;
        if !self.accept_all(&["|", "["]) {
            return Ok(left);
        }
        let actions = self.list(&[","], Self::name)?;
        self.expect("]")?;
        self.expect("|")?;
        Ok(System::Interleaved(vec![left, self.system_operand()?], actions))
    }

    fn system_operand(&mut self) -> Result<System> {
        let inner = if self.accept("(") {
            let inner = self.nested(Self::system)?;
            self.expect(")")?;
            inner
        } else if let Some(name) = self.quoted() {
            System::Reference(name)
        } else {
            System::Module(self.name()?)
        };
        let mut renamings = Vec::new();
        loop {
            renamings.push(if self.accept_all(&["/", "{"]) {
                self.list(&[","], |parser| Ok((parser.name()?, None)))?
            } else if self.accept("{") {
                self.list(&[","], |parser| parser.pair(&["<", "-"]).map(|(old, new)| (old, Some(new))))?
            } else {
                break;
            });
            self.expect("}")?;
        }
        Ok(if renamings.is_empty() { inner } else { System::Renamed(Box::new(inner), renamings) })
    }
}

fn single_or(mut parts: Vec<System>, join: impl FnOnce(Vec<System>) -> System) -> System {
    if parts.len() == 1 { parts.remove(0) } else { join(parts) }
}
