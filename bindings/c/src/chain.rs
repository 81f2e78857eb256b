//! Making chains, and writing them out.

use crate::boundary::{array, create, free, guard, optional_text, present, text, CtmcStatus};
use crate::solver::{for_call, CtmcSolver};
use ctmc::{Chain, ChainBuilder, Error, Experiment, InitialChoice, Input, Result, StateValues};
use std::ffi::c_char;

/// A continuous-time Markov chain.
pub struct CtmcChain(Chain);

/// A chain that is being given entry by entry.
pub struct CtmcBuilder(Option<ChainBuilder>);

pub unsafe fn chain_at<'a>(chain: *const CtmcChain) -> Result<&'a Chain> {
    Ok(&present(chain.as_ref(), "the chain")?.0)
}

unsafe fn builder_at<'a>(builder: *mut CtmcBuilder) -> Result<&'a mut ChainBuilder> {
    present(builder.as_mut(), "the builder")?.0.as_mut().ok_or_else(finished)
}

fn finished() -> Error {
    Error::Usage("the builder is finished".into())
}

/// Reads a model, a net, a matrix file, a store or "example:NAME". `constants` is NULL or like "N=3,rate=0.5".
#[no_mangle]
pub unsafe extern "C" fn ctmc_chain_load(
    solver: *const CtmcSolver,
    path: *const c_char,
    constants: *const c_char,
    chain: *mut *mut CtmcChain,
) -> CtmcStatus {
    create(chain, || {
        let constants = Experiment::parse(optional_text(constants, "the constants")?.unwrap_or_default())?.single()?;
        for_call(solver)?.load(&Input::new(text(path, "the path")?).constants(&constants)).map(CtmcChain)
    })
}

/// Writes the chain as a store.
#[no_mangle]
pub unsafe extern "C" fn ctmc_chain_save(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    path: *const c_char,
) -> CtmcStatus {
    guard(|| for_call(solver)?.save(chain_at(chain)?, text(path, "the path")?.as_ref()))
}

/// Writes the chain in the format that the extension names.
#[no_mangle]
pub unsafe extern "C" fn ctmc_chain_export(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    path: *const c_char,
) -> CtmcStatus {
    guard(|| for_call(solver)?.export(chain_at(chain)?, text(path, "the path")?.as_ref()))
}

#[no_mangle]
pub unsafe extern "C" fn ctmc_chain_free(chain: *mut CtmcChain) {
    free(chain);
}

/// Starts a chain of `states` states, counted from 0. With 0, the largest index decides.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_new(
    solver: *const CtmcSolver,
    states: u64,
    builder: *mut *mut CtmcBuilder,
) -> CtmcStatus {
    create(builder, || Ok(CtmcBuilder(Some(for_call(solver)?.builder((states > 0).then_some(states))))))
}

/// Adds an entry: a rate, or part of a generator's diagonal. Entries come in any order, and repeats add up.
/// What does not fit in memory is sorted on disk.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_add(builder: *mut CtmcBuilder, from: u64, to: u64, rate: f64) -> CtmcStatus {
    guard(|| builder_at(builder)?.push(from, to, rate))
}

/// Gives each state's initial probability. Without this, the chain starts in state 0.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_initial(
    builder: *mut CtmcBuilder,
    probabilities: *const f64,
    states: usize,
) -> CtmcStatus {
    guard(|| {
        builder_at(builder)?.initial(InitialChoice::Distribution(dense(probabilities, states)?));
        Ok(())
    })
}

/// Adds a reward structure: what each state earns per unit of time.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_reward(
    builder: *mut CtmcBuilder,
    name: *const c_char,
    values: *const f64,
    states: usize,
) -> CtmcStatus {
    guard(|| {
        builder_at(builder)?.reward(text(name, "the name")?, dense(values, states)?);
        Ok(())
    })
}

/// Adds a label, which holds in the `count` states that are listed.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_label(
    builder: *mut CtmcBuilder,
    name: *const c_char,
    members: *const u64,
    count: usize,
) -> CtmcStatus {
    guard(|| {
        let members = array(members, count, "the array of states")?.iter().map(|&state| (state, 1.0)).collect();
        builder_at(builder)?.label(text(name, "the name")?, StateValues::Sparse(members));
        Ok(())
    })
}

unsafe fn dense(values: *const f64, states: usize) -> Result<StateValues> {
    Ok(StateValues::Dense(array(values, states, "the array of values")?.to_vec()))
}

/// Makes the chain. The builder can then only be freed.
#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_finish(builder: *mut CtmcBuilder, chain: *mut *mut CtmcChain) -> CtmcStatus {
    create(chain, || present(builder.as_mut(), "the builder")?.0.take().ok_or_else(finished)?.finish().map(CtmcChain))
}

#[no_mangle]
pub unsafe extern "C" fn ctmc_builder_free(builder: *mut CtmcBuilder) {
    free(builder);
}
