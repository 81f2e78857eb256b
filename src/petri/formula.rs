//! The expressions of GreatSPN and PIPE, which differ in little but brackets and division.

use crate::expr::{Binary, Expr, Type, Unary};

const DEEPEST: usize = 100;

/// An error is the cause alone; the caller knows the element.
pub type Parsed<T = Typed> = Result<T, String>;

#[derive(Clone)]
pub struct Typed {
    pub value: Expr,
    pub kind: Type,
}

/// What the names in an expression stand for.
pub trait Scope {
    /// Whether the quotient of two integers is cut to an integer.
    fn truncates(&self) -> bool;
    fn place(&self, name: &str) -> Option<usize>;
    fn capacity(&self, _place: usize) -> Option<i32> {
        None
    }
    /// `depth` is how deep the name stands, through any other definitions.
    fn constant(&self, name: &str, depth: usize) -> Parsed;
}

/// Parses `text` as a value of type `wanted`.
pub fn parse(text: &str, wanted: Type, scope: &dyn Scope, depth: usize) -> Parsed<Expr> {
    let mut parser = Parser { rest: text, scope, depth, wanted };
    let parsed = parser.deeper(0).and_then(|found| match (found.kind, wanted) {
        _ if !parser.rest.trim().is_empty() => Err(parser.expected("an operator")),
        (Type::Bool, Type::Bool) | (Type::Int, Type::Int) | (Type::Int | Type::Real, Type::Real) => Ok(found.value),
        (Type::Real, Type::Int) => match found.value.as_constant() {
            Some(value) if value.fract() != 0.0 => Err(format!("{value} is no whole number")),
            _ => Ok(Expr::unary(Unary::Truncate, found.value)),
        },
        (_, Type::Bool) => Err("expected a condition, found a number".into()),
        (Type::Bool, _) => Err("expected a number, found a condition".into()),
    });
    let shown: String = text.chars().take(200).collect();
    parsed.map_err(|cause| if depth == 0 { format!("in `{shown}`: {cause}") } else { cause })
}

struct Parser<'a> {
    rest: &'a str,
    scope: &'a dyn Scope,
    depth: usize,
    wanted: Type,
}

/// From the loosest to the tightest. `!` binds between `&&` and the comparisons.
const LEVELS: [&[&str]; 5] = [&["||"], &["&&"], &["==", "!=", "<=", ">=", "<", ">", "="], &["+", "-"], &["*", "/"]];
const COMPARISONS: usize = 2;

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn number(operand: Typed) -> Parsed<Expr> {
    if operand.kind == Type::Bool { Err("expected a number, found a condition".into()) } else { Ok(operand.value) }
}

fn condition(operand: Typed) -> Parsed<Expr> {
    if operand.kind == Type::Bool { Ok(operand.value) } else { Err("expected a condition, found a number".into()) }
}

fn wider(a: Type, b: Type) -> Type {
    if a == b { a } else { Type::Real }
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> String {
        let found: String = self.rest.trim().chars().take(20).collect();
        if found.is_empty() {
            format!("expected {what} at the end")
        } else {
            format!("expected {what}, found `{found}`")
        }
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, fits: impl FnMut(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(fits);
        &text[..text.len() - self.rest.len()]
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn deeper(&mut self, level: usize) -> Parsed {
        if self.depth >= DEEPEST {
            return Err(format!("it nests more than {DEEPEST} deep, or a constant is defined by itself"));
        }
        self.depth += 1;
        let parsed = self.level(level);
        self.depth -= 1;
        parsed
    }

    fn level(&mut self, level: usize) -> Parsed {
        let Some(symbols) = LEVELS.get(level) else { return self.atom() };
        if level == COMPARISONS && self.take("!") {
            return Ok(Typed { value: !condition(self.deeper(level)?)?, kind: Type::Bool });
        }
        let (mut left, depth) = (self.level(level + 1)?, self.depth);
        while let Some(symbol) = symbols.iter().find(|symbol| self.take(symbol)) {
            // Cutting a quotient wraps all that came before it.
            self.depth += usize::from(*symbol == "/" && left.kind == Type::Int);
            let right = if *symbol == "/" { self.deeper(level + 1) } else { self.level(level + 1) }?;
            left = self.combine(symbol, left, right)?;
        }
        self.depth = depth;
        Ok(left)
    }

    fn combine(&self, symbol: &str, left: Typed, right: Typed) -> Parsed {
        let numeric = wider(left.kind, right.kind);
        let (operator, kind) = match symbol {
            "||" => return Ok(Typed { value: Expr::any([condition(left)?, condition(right)?]), kind: Type::Bool }),
            "&&" => return Ok(Typed { value: Expr::all([condition(left)?, condition(right)?]), kind: Type::Bool }),
            "==" | "=" => (Binary::Equal, Type::Bool),
            "!=" => (Binary::NotEqual, Type::Bool),
            "<=" => (Binary::LessOrEqual, Type::Bool),
            ">=" => (Binary::GreaterOrEqual, Type::Bool),
            "<" => (Binary::Less, Type::Bool),
            ">" => (Binary::Greater, Type::Bool),
            "+" => (Binary::Add, numeric),
            "-" => (Binary::Subtract, numeric),
            "*" => (Binary::Multiply, numeric),
            _ => (Binary::Divide, if self.scope.truncates() { numeric } else { Type::Real }),
        };
        let value = Expr::binary(operator, number(left)?, number(right)?);
        if operator != Binary::Divide || kind != Type::Int {
            return Ok(Typed { value, kind });
        }
        match value.as_constant().filter(|quotient| self.wanted == Type::Real && quotient.fract() != 0.0) {
            Some(quotient) => {
                Err(format!("GreatSPN would cut the quotient {quotient} to an integer; write 1.0/2 for 1/2"))
            }
            None => Ok(Typed { value: Expr::unary(Unary::Truncate, value), kind }),
        }
    }

    fn atom(&mut self) -> Parsed {
        if self.take("-") {
            let operand = self.deeper(LEVELS.len())?;
            return Ok(Typed { kind: operand.kind, value: Expr::unary(Unary::Negate, number(operand)?) });
        }
        if self.take("(") {
            let inner = self.deeper(0)?;
            return self.expect(")").map(|()| inner);
        }
        if self.take("#") {
            return Ok(Typed { value: Expr::Field(self.place()?), kind: Type::Int });
        }
        self.rest = self.rest.trim_start();
        if self.rest.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.') {
            let (value, length) = fast_float2::parse_partial(self.rest).map_err(|_| self.expected("a number"))?;
            let digits;
            (digits, self.rest) = self.rest.split_at(length);
            let kind = if digits.bytes().all(|byte| byte.is_ascii_digit()) { Type::Int } else { Type::Real };
            return Ok(Typed { value: Expr::Constant(value), kind });
        }
        let name = self.take_while(is_name_letter);
        let opening = self.rest.trim_start().chars().next();
        match (name, opening) {
            ("", _) => Err(self.expected("a value")),
            ("True" | "true" | "False" | "false", _) => {
                Ok(Typed { value: name.ends_with("rue").into(), kind: Type::Bool })
            }
            ("cap", Some('(')) => {
                let place = self.place()?;
                Ok(Typed { value: Expr::Constant(self.scope.capacity(place).unwrap_or(0).into()), kind: Type::Int })
            }
            (_, Some('(')) => self.call(name, "(", ")"),
            (_, Some('[')) => self.call(name, "[", "]"),
            _ => self.scope.constant(name, self.depth + 1),
        }
    }

    /// A place's name, which PIPE puts in brackets.
    fn place(&mut self) -> Parsed<usize> {
        let bracketed = self.take("(");
        let name =
            if bracketed { self.take_while(|letter| letter != ')').trim() } else { self.take_while(is_name_letter) };
        if bracketed {
            self.expect(")")?;
        }
        self.scope.place(name).ok_or_else(|| format!("there is no place `{name}`"))
    }

    fn call(&mut self, name: &str, opening: &str, closing: &str) -> Parsed {
        self.expect(opening)?;
        let mut arguments = vec![self.deeper(0)?];
        while self.take(",") {
            arguments.push(self.deeper(0)?);
        }
        self.expect(closing)?;
        let function = name.to_ascii_lowercase();
        let choice = (function == "if" && arguments.len() == 3).then(|| condition(arguments.remove(0))).transpose()?;
        let common = arguments.iter().map(|argument| argument.kind).fold(arguments[0].kind, wider);
        if let Some(choice) = choice {
            let (otherwise, then) = (arguments.remove(1).value, arguments.remove(0).value);
            return Ok(Typed { value: Expr::choose(choice, then, otherwise), kind: common });
        }
        let mut values = arguments.into_iter().map(number).collect::<Parsed<Vec<_>>>()?;
        let first = values.remove(0);
        let count = values.len() + 1;
        let unary = |operator| Expr::unary(operator, first.clone());
        let binary =
            |operator| values.into_iter().fold(first.clone(), |left, right| Expr::binary(operator, left, right));
        let (value, kind) = match (&*function, count) {
            ("abs", 1) => (unary(Unary::Abs), common),
            ("floor", 1) => (unary(Unary::Floor), Type::Int),
            ("ceil", 1) => (unary(Unary::Ceil), Type::Int),
            ("round", 1) => (unary(Unary::Round), Type::Int),
            ("sqrt", 1) => (unary(Unary::Sqrt), Type::Real),
            ("exp", 1) => (unary(Unary::Exp), Type::Real),
            ("min", 2..) => (binary(Binary::Min), common),
            ("max", 2..) => (binary(Binary::Max), common),
            ("mod", 2) if common == Type::Int => (binary(Binary::Modulo), common),
            ("pow", 2) => (binary(Binary::Power), Type::Real),
            _ => return Err(format!("there is no function `{name}` of these {count} arguments")),
        };
        Ok(Typed { value, kind })
    }
}
