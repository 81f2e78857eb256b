//! Shrinking a chain, and comparing two.

use super::{Chain, Distribution, DistributionFile, Properties, Solver};
use crate::analysis;
use crate::engine::{Direction, Engine};
use crate::error::Result;
use crate::lumping::{self, Difference, Kept, Vicinity};
use crate::rows::Sorter;
use crate::store::Store;
use std::sync::Arc;
use std::time::Instant;

/// The smallest chain that behaves like another.
pub struct Reduction {
    /// An ordinary chain. Its variable `block` numbers its states from 0.
    pub chain: Chain,
    /// The states of the other chain.
    pub original_states: u64,
    /// How many times the blocks were refined.
    pub rounds: u32,
    /// The most by which a rate or reward was changed, relatively. Later bounds allow for it.
    pub drift: f64,
    original: Arc<Store>,
    lumping: lumping::Lumping,
}

/// Whether two chains are equivalent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// Why not, if they are not.
    pub difference: Option<Difference>,
    /// The labels and reward structures that both have, which are the ones compared.
    pub shared: Vec<String>,
}

/// Markovian bisimulation: states are alike if they have the same labels and rewards, and the same total
/// rate into each set of states that are alike. Self-loops count.
impl Solver {
    /// Lumps all states that are alike in every label and reward, or only in those that `properties` use.
    /// Of a variable, it keeps only what they ask, such as `n>5`, and the result refuses to tell more.
    ///
    /// ```
    /// use ctmc::{Input, Solver};
    ///
    /// let model = r#"ctmc
    ///     module a  x : bool;  [] !x -> 1 : (x'=true);  [] x -> 3 : (x'=false);  endmodule
    ///     module b = a [x=y] endmodule
    ///     label "down" = x & y;"#;
    /// let solver = Solver::new();
    /// let chain = solver.load(&Input::text("pair.sm", model))?;
    /// let reduction = solver.reduce(&chain, None)?;
    /// assert_eq!(solver.build(&reduction.chain)?.states, Some(3));
    /// assert!(solver.compare(&chain, &reduction.chain)?.difference.is_none());
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn reduce(&self, chain: &Chain, properties: Option<&Properties>) -> Result<Reduction> {
        let kept = match properties {
            Some(properties) => {
                Kept::used_by(chain.vocabulary(), &|names| properties.compile(&self.context, chain, names))?
            }
            None => Kept::everything(chain.vocabulary()),
        };
        if properties.is_none() && !chain.has_measures() {
            self.context.notice("the chain has no label or reward, so only its rates tell states apart");
        }
        let (started, original) = (Instant::now(), chain.store(&self.context)?);
        let lumping = lumping::reduce(&self.context, &original, &kept)?;
        Ok(Reduction {
            chain: Chain::of_store(lumping.store.clone(), started),
            original_states: original.matrix.states(),
            rounds: lumping.rounds,
            drift: lumping.store.matrix.drift(),
            original,
            lumping,
        })
    }

    /// Writes the `block` of each of the original chain's states, in the rows of a distribution's file.
    pub fn write_map(&self, reduction: &Reduction, file: DistributionFile) -> Result<()> {
        let engine = Arc::new(Engine::new(&self.context, reduction.original.matrix.clone())?);
        let values = reduction.lumping.blocks(&engine)?;
        let (store, proved) = (reduction.original.clone(), analysis::Distribution { values, total_error: 0.0 });
        file.of_integers("block").write(&[Distribution { engine, store, time: None, durations: false, proved }])
    }

    /// Whether two chains behave alike from their initial states, in the labels and rewards that both have.
    /// A difference near the initial states of a model is found without exploring the rest of it.
    pub fn compare(&self, first: &Chain, second: &Chain) -> Result<Comparison> {
        // Each rank compares the whole chains by itself.
        let alone = self.context.alone();
        let near = |chain: &Chain| match chain.unbuilt_model() {
            Some(model) => Vicinity::of(&alone, model),
            None => Ok(Some(Vicinity { store: (*self.whole_store(chain)?).clone(), steps: u32::MAX })),
        };
        let mut found = None;
        if let (Some(first), Some(second)) = (near(first)?, near(second)?) {
            let steps = first.steps.min(second.steps);
            let local = lumping::compare(&alone, [&first.store, &second.store], steps)?;
            found = (local.0.is_some() || steps == u32::MAX).then_some(local);
        }
        // Ranks build a model together, so all must go on if one has to.
        if !self.context.on_every_rank(found.is_some())? {
            found = None;
        }
        let whole = || {
            let stores = [self.whole_store(first)?, self.whole_store(second)?];
            lumping::compare(&alone, [&stores[0], &stores[1]], u32::MAX)
        };
        let (difference, shared) = found.map_or_else(whole, Ok)?;
        if shared.is_empty() {
            self.context.notice("the chains share no label or reward, so only their rates are compared");
        }
        Ok(Comparison { difference, shared })
    }

    /// The chain's store, with a copy of all its columns if ranks share them.
    fn whole_store(&self, chain: &Chain) -> Result<Arc<Store>> {
        let store = chain.store(&self.context)?;
        if store.matrix.split().is_none() {
            return Ok(store);
        }
        let mut copy = Sorter::new(&self.context.alone(), store.matrix.states());
        Engine::new(&self.context, store.matrix.clone())?.scan(Direction::Forward, |tile| {
            let mut entries: Vec<_> = tile.columns().map(|state| (state, state, tile.self_loop(state))).collect();
            tile.for_each_entry(|from, to, rate| entries.push((from, to, rate)));
            entries.into_iter().try_for_each(|(from, to, rate)| copy.push(from, to, rate))
        })?;
        Ok(Arc::new(Store { matrix: copy.finish()?.with_drift(store.matrix.drift()).into(), ..(*store).clone() }))
    }
}
