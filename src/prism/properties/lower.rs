//! Checks the operators of the logic, and gathers them in one table.

use super::{Operator, Path, Properties, Reduction, RewardQuery, StateNames, Window};
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr, Type};
use crate::model::Vocabulary;
use crate::model::reduced::Loss;
use crate::prism::choices;
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use crate::prism::syntax::{Filter, Form, Node, Query, RewardSyntax, Subject, Temporal, WindowSyntax};
use crate::prism::typing::Typed;
use rustc_hash::FxHashMap;

/// The checker recurses over operators.
const MAX_NESTED_OPERATORS: usize = 64;

pub(in crate::prism) struct Logic<'a> {
    vocabulary: &'a Vocabulary,
    names: StateNames<'a>,
    properties: Properties,
    /// By their debug form, because doubles cannot be hashed.
    known: FxHashMap<String, usize>,
    depths: Vec<usize>,
    /// How many path formulas are being checked.
    open_paths: usize,
}

impl<'a> Logic<'a> {
    pub fn new(vocabulary: &'a Vocabulary, names: StateNames<'a>) -> Self {
        let (properties, known, depths) = Default::default();
        Self { vocabulary, names, properties, known, depths, open_paths: 0 }
    }

    pub fn finish(self) -> Properties {
        self.properties
    }
}

pub(in crate::prism) fn ltl(span: &Span) -> Error {
    span.error(
        "LTL is not supported: a path formula has one temporal operator, and any other needs its own `P`, `A` or `E`",
    )
}

impl<'a> Scope<'a> {
    fn logic(&mut self, span: &Span) -> Result<&mut Logic<'a>> {
        self.logic.as_mut().ok_or_else(|| span.error("this can be used only in a property"))
    }

    fn add(&mut self, mut operator: Operator, span: &Span) -> Result<Expr> {
        // `a U>0 b` is `a U b` from a state in `a`, and fails from any other.
        if let Operator::Probability(path) | Operator::Possible(path) = &mut operator
            && let Path::Until { stay, window: Window { start: 0.0, late: late @ true, .. }, negated, .. } = path
        {
            *late = false;
            let (stay, otherwise) = (stay.clone(), Expr::from(*negated));
            return Ok(Expr::choose(stay, self.add(operator, span)?, otherwise));
        }
        let Logic { properties, known, depths, .. } = self.logic(span)?;
        let operands = operator.operands().into_iter().flat_map(Properties::operators_in);
        let depth = operands.map(|operand| depths[operand] + 1).max().unwrap_or(1);
        if depth > MAX_NESTED_OPERATORS {
            return Err(span.error(format!("more than {MAX_NESTED_OPERATORS} operators are nested here")));
        }
        let index = *known.entry(format!("{operator:?}")).or_insert_with(|| {
            properties.operators.push((operator, span.clone()));
            depths.push(depth);
            depths.len() - 1
        });
        Ok(Expr::Field(Properties::field(index)))
    }

    pub(in crate::prism) fn built_in_label(&mut self, name: &Span) -> Result<Option<Typed>> {
        let Some(logic) = &self.logic else { return Ok(None) };
        let operator = match name.text() {
            "init" => Some(Operator::Initial),
            "deadlock" => Some(Operator::Deadlock),
            other => (logic.names)(other)?.map(Operator::State),
        };
        operator.map(|operator| self.add(operator, name).map(Typed::boolean)).transpose()
    }

    #[inline(never)]
    pub(in crate::prism) fn operator(&mut self, node: &'a Node) -> Result<Typed> {
        let span = &node.span;
        match &node.form {
            Form::Query(query) => self.query(query, span),
            Form::Filter(filter) => self.filter(filter, span),
            _ if self.logic(span)?.open_paths > 0 => Err(ltl(span)),
            _ => Err(span.error("a path formula belongs in the brackets of `P`, `A` or `E`, as in `P=? [ F x=1 ]`")),
        }
    }

    fn condition(&mut self, node: &'a Node) -> Result<Expr> {
        self.logic(&node.span)?.open_paths += 1;
        let condition = self.check(node, Type::Bool, "a condition on states")?;
        self.logic(&node.span)?.open_paths -= 1;
        Ok(condition)
    }

    fn query(&mut self, query: &'a Query, span: &Span) -> Result<Typed> {
        let operator = match &query.subject {
            Subject::Probability(path) => Operator::Probability(self.path(path)?),
            Subject::LongRun(holds) => Operator::LongRun(self.condition(holds)?),
            Subject::Reward(structure, query) => {
                Operator::Reward(self.structure(structure.as_ref(), span)?, self.reward_query(query)?)
            }
            Subject::Exists(node) | Subject::ForAll(node) => {
                let path = self.path(node)?;
                if matches!(path, Path::Until { window, .. } if window != Window::ALWAYS) {
                    return Err(node.span.error("`A` and `E` take no time bound; use `P>=1` or `P>0`"));
                }
                return Ok(Typed::boolean(match query.subject {
                    Subject::Exists(_) => self.add(Operator::Exists(path), span)?,
                    _ => !self.add(Operator::Exists(!path), span)?,
                }));
            }
        };
        match &query.threshold {
            None => Ok(Typed { value: self.add(operator, span)?, kind: Type::Real }),
            Some((relation, bound)) => self.threshold(operator, *relation, bound, span).map(Typed::boolean),
        }
    }

    /// A probability is compared with 0 or 1 on the graph, where 1 − 10^-20 is still less than 1.
    #[inline(never)]
    fn threshold(&mut self, operator: Operator, relation: Binary, bound: &'a Node, span: &Span) -> Result<Expr> {
        let value = self.constant(bound, Type::Real, "a bound")?;
        let is_probability = !matches!(operator, Operator::Reward(..));
        if value.is_nan() || (is_probability && !(0.0..=1.0).contains(&value)) {
            let rule = if is_probability { "a probability lies between 0 and 1" } else { "it must be a number" };
            return Err(bound.span.error(format!("the bound is {value}, but {rule}")));
        }
        let positive = match operator {
            Operator::Probability(path) if value == 0.0 => Operator::Possible(path),
            Operator::Probability(path) if value == 1.0 => Operator::Possible(!path),
            Operator::LongRun(holds) if value == 0.0 => Operator::Recurrent(holds),
            Operator::LongRun(holds) if value == 1.0 => Operator::Recurrent(!holds),
            _ => return Ok(Expr::binary(relation, self.add(operator, span)?, Expr::Constant(value))),
        };
        // Every probability other than the bound compares with it as one half does.
        let (if_equal, if_not) = (relation.apply(value, value) == Ok(1.0), relation.apply(0.5, value) == Ok(1.0));
        Ok(match (if_equal, if_not) {
            (false, true) => self.add(positive, span)?,
            (true, false) => !self.add(positive, span)?,
            (always, _) => always.into(),
        })
    }

    fn path(&mut self, mut node: &'a Node) -> Result<Path> {
        let mut negated = false;
        while let Form::Not(inner) = &node.form {
            (node, negated) = (inner, !negated);
        }
        let path = match &node.form {
            Form::Temporal(temporal) => self.temporal(temporal)?,
            _ => until(false.into(), self.condition(node)?, Window::ALWAYS),
        };
        Ok(if negated { !path } else { path })
    }

    fn temporal(&mut self, Temporal { operator, window, left, right }: &'a Temporal) -> Result<Path> {
        let left = left.as_ref().map_or(Ok(true.into()), |left| self.condition(left))?;
        let right = self.condition(right)?;
        if operator.text() == "X" {
            return if window.is_none() {
                Ok(Path::Next(right))
            } else {
                Err(operator.error("`X` takes no time bound"))
            };
        }
        let (stay, goal, negated) = match operator.text() {
            "F" | "U" => (left, right, false),
            "G" => (left, !right, true),
            "W" => (Expr::all([left.clone(), !right.clone()]), Expr::all([!left, !right]), true),
            _ => (!left, !right, true),
        };
        self.spend(goal.size_and_depth().0, operator)?;
        let path = self.within(stay, goal, window.as_ref())?;
        Ok(if negated { !path } else { path })
    }

    /// A jump at one given instant has probability zero, so only at time 0 does it matter whether
    /// a bound is strict.
    #[inline(never)]
    fn within(&mut self, stay: Expr, mut goal: Expr, window: Option<&'a WindowSyntax>) -> Result<Path> {
        let mut times = Window::ALWAYS;
        match window {
            None => {}
            Some(WindowSyntax::Until { end, strict }) => {
                times.end = self.time(end)?;
                if *strict && times.end == 0.0 {
                    goal = false.into();
                }
            }
            Some(WindowSyntax::From { start, strict }) => {
                times.start = self.time(start)?;
                times.late = *strict;
            }
            Some(WindowSyntax::At(time)) => {
                times.start = self.time(time)?;
                times.end = times.start;
            }
            Some(WindowSyntax::Between(start, end)) => {
                (times.start, times.end) = (self.time(start)?, self.time(end)?);
                if times.end < times.start {
                    let Window { start: from, end: to, .. } = times;
                    return Err(start.span.through(&end.span).error(format!("the interval [{from}, {to}] is empty")));
                }
            }
        }
        times.late |= times.start > 0.0;
        Ok(until(stay, goal, times))
    }

    fn time(&mut self, node: &'a Node) -> Result<f64> {
        match self.constant(node, Type::Real, "a time")? {
            time if time >= 0.0 && time.is_finite() => Ok(time.abs()),
            time => Err(node.span.error(format!("the time is {time}, but it must be finite and not negative"))),
        }
    }

    fn reward_query(&mut self, query: &'a RewardSyntax) -> Result<RewardQuery> {
        Ok(match query {
            RewardSyntax::Instant(time) => RewardQuery::Instant(self.time(time)?),
            RewardSyntax::Cumulative(time) => RewardQuery::Cumulative(self.time(time)?),
            RewardSyntax::Total => RewardQuery::Total,
            RewardSyntax::Until(goal) => RewardQuery::Until(self.condition(goal)?),
            RewardSyntax::LongRun => RewardQuery::LongRun,
        })
    }

    #[inline(never)]
    fn structure(&mut self, selector: Option<&'a Node>, span: &Span) -> Result<Option<usize>> {
        let vocabulary = self.logic(span)?.vocabulary;
        let (rewards, numbers) = (&vocabulary.rewards, vocabulary.reward_numbers());
        let numbered = |number: f64, span: &Span| {
            let cause = match numbers.iter().position(|&known| known as f64 == number) {
                Some(position) => return Ok(Some(position)),
                None if numbers.is_empty() => "; `R{\"time\"}` counts time".into(),
                None if numbers.last() == Some(&numbers.len()) => {
                    format!(" {number}; there are {}, from 1", numbers.len())
                }
                None => format!(" {number} among those that the reduction kept"),
            };
            Err(span.error(format!("there is no reward structure{cause}")))
        };
        let Some(selector) = selector else { return numbered(1.0, span) };
        if let Form::Label(name) = &selector.form {
            let position = rewards.iter().position(|reward| reward.name == name.text());
            if position.is_some() || name.text() == "time" {
                return Ok(position);
            }
            let names = rewards.iter().map(|reward| reward.name.as_str()).filter(|name| !name.is_empty());
            let choices = choices(names.chain(["time"]));
            return Err(name.error(format!("there is no reward structure \"{}\"{choices}", name.text())));
        }
        numbered(self.constant(selector, Type::Int, "the number of a reward structure")?, &selector.span)
    }

    #[inline(never)]
    fn filter(&mut self, Filter { reduction, value, states }: &'a Filter, span: &Span) -> Result<Typed> {
        use Reduction::*;
        let typed = self.whole(value)?;
        let kind = typed.kind;
        let (wanted, result) = match reduction {
            Min | Max | Range => (Type::Real, kind),
            // A sum or a count over states can pass 32 bits.
            Sum | Average => (Type::Real, Type::Real),
            ArgMin | ArgMax => (Type::Real, Type::Bool),
            Count => (Type::Bool, Type::Real),
            ForAll | Exists => (Type::Bool, Type::Bool),
            First | State | Print | PrintAll => (kind, kind),
        };
        let value = typed.require(wanted, &value.span, "the operand of this filter")?;
        let states =
            states.as_ref().map_or(Ok(true.into()), |states| self.check(states, Type::Bool, "a filter's states"))?;
        if matches!(reduction, Count | Sum | Average) && self.logic(span)?.vocabulary.has_lost(Loss::Counts) {
            return Err(span.error(Loss::Counts.refusal()));
        }
        let printed = matches!(reduction, Print | PrintAll).then(|| value.clone());
        let filtered = self.add(Operator::Filter { reduction: *reduction, value, kind, states }, span)?;
        Ok(Typed { value: printed.unwrap_or(filtered), kind: result })
    }
}

fn until(stay: Expr, goal: Expr, window: Window) -> Path {
    Path::Until { stay, goal, window, negated: false }
}
