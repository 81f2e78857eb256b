//! Graph questions on random graphs, against plain searches.

use ctmc::context::{Budget, Context, Reservation};
use ctmc::engine::{Engine, StateSet};
use ctmc::graph::{closed_classes, decide_until, reach_backward, reach_forward, shortest_path};
use ctmc::store::Matrix;
use fastrand::Rng;
use std::collections::VecDeque;
use std::sync::Arc;

struct Graph {
    engine: Engine,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Graph {
    fn new(states: usize, edges: &[(usize, usize)]) -> Self {
        let context = Context { memory: Budget::new(1 << 28), ..Context::default() };
        let triples: Vec<_> = edges.iter().map(|&(from, to)| (from as u64, to as u64, 1.0)).collect();
        let matrix = Matrix::from_triples(&context, states as u64, &triples).unwrap();
        let (mut successors, mut predecessors) = (vec![Vec::new(); states], vec![Vec::new(); states]);
        for &(from, to) in edges {
            successors[from].push(to);
            predecessors[to].push(from);
        }
        Self { engine: Engine::new(&context, Arc::new(matrix)).unwrap(), successors, predecessors }
    }

    /// Short cycles and runs of neighbours, as models have them, with a few long jumps.
    fn random(random: &mut Rng, states: usize) -> Self {
        let mut edges = Vec::new();
        for _ in 0..random.usize(..=states) {
            let (from, reach) = (random.usize(..states), if random.u8(..8) == 0 { states } else { 4 });
            let to = (from + random.usize(..=2 * reach)).saturating_sub(reach).min(states - 1);
            let (length, both_ways) = (random.usize(1..6).min(states - from.max(to)), random.bool());
            edges.extend((0..length).map(|step| (from + step, to + step)));
            edges.extend((0..length).filter(|_| both_ways).map(|step| (to + step, from + step)));
        }
        Self::new(states, &edges)
    }

    fn set(&self, members: &[bool]) -> StateSet {
        let mut set = self.engine.state_set().unwrap();
        (0..).zip(members).filter(|&(_, &member)| member).for_each(|(state, _)| set.insert(state));
        set
    }

    fn distances(&self, from: &[bool], through: &[bool], forward: bool) -> Vec<Option<usize>> {
        let mut distances: Vec<_> = from.iter().map(|&start| start.then_some(0)).collect();
        let mut queue: VecDeque<_> = (0..from.len()).filter(|&state| from[state]).collect();
        while let Some(state) = queue.pop_front() {
            for &next in if forward { &self.successors[state] } else { &self.predecessors[state] } {
                if distances[next].is_none() && through[if forward { state } else { next }] {
                    distances[next] = distances[state].map(|distance| distance + 1);
                    queue.push_back(next);
                }
            }
        }
        distances
    }

    fn reached(&self, from: &[bool], through: &[bool], forward: bool) -> Vec<bool> {
        self.distances(from, through, forward).iter().map(Option::is_some).collect()
    }

    /// Leaves too little memory for lists of transitions, and enough for labels.
    fn squeeze(&self) -> Reservation {
        let memory = &self.engine.context().memory;
        memory.reserve(memory.available() - 2000 - 20 * self.engine.states(), "the test").unwrap()
    }

    fn check_reach(&self, from: &[bool], through: &[bool]) {
        let (mut ahead, mut behind) = (self.set(from), self.set(from));
        reach_forward(&self.engine, &mut ahead, Some(&self.set(through))).unwrap();
        reach_backward(&self.engine, &mut behind, Some(&self.set(through))).unwrap();
        assert!(ahead == self.set(&self.reached(from, through, true)));
        assert!(behind == self.set(&self.reached(from, through, false)));
    }

    fn check_classes(&self, within: &[bool]) {
        let found = closed_classes(&self.engine, Some(&self.set(within))).unwrap();
        let (states, mut leaders) = (0..within.len(), Vec::new());
        for state in states.clone() {
            let alone: Vec<bool> = states.clone().map(|other| other == state).collect();
            let [ahead, behind] = [true, false].map(|forward| self.reached(&alone, &vec![true; alone.len()], forward));
            let closed = states.clone().all(|other| !ahead[other] || (behind[other] && within[other]));
            let leader = ahead.iter().position(|&member| member).filter(|_| closed).map(|leader| leader as u64);
            leaders.extend(leader.filter(|&leader| leader == state as u64));
            assert_eq!(found.class_of(state as u64), leader.map(|leader| leaders.binary_search(&leader).unwrap()));
        }
        assert_eq!(found.leaders.iter().collect::<Vec<_>>(), leaders);
        assert_eq!(found.count(), leaders.len() as u64);
    }

    fn check_path(&self, from: &[bool], through: &[bool], to: &[bool]) {
        let found = shortest_path(&self.engine, &self.set(from), Some(&self.set(through)), &self.set(to)).unwrap();
        let shortest = self
            .distances(from, through, true)
            .into_iter()
            .zip(to)
            .filter_map(|(distance, &end)| distance.filter(|_| end))
            .min();
        assert_eq!(found.as_ref().map(|path| path.len() - 1), shortest);
        if let Some(path) = found {
            assert!(from[path[0] as usize] && to[path[path.len() - 1] as usize]);
            let allowed = |step: &[u64]| {
                through[step[0] as usize] && self.successors[step[0] as usize].contains(&(step[1] as usize))
            };
            assert!(path.windows(2).all(allowed));
        }
    }
}

fn subset(random: &mut Rng, states: usize, share: f64) -> Vec<bool> {
    (0..states).map(|_| random.f64() < share).collect()
}

#[test]
fn searches_agree_with_plain_ones_with_and_without_memory() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let states = random.usize(1..if seed % 50 < 2 { 2500 } else { 150 });
        let graph = Graph::random(random, states);
        let _held = (seed % 2 == 0).then(|| graph.squeeze());
        let share = if seed % 3 == 0 { 1.0 } else { 0.9 };
        let [from, through, to] = [0.03, share, 0.03].map(|share| subset(random, states, share));
        graph.check_reach(&from, &through);
        graph.check_classes(&through);
        graph.check_path(&from, &through, &to);
    }
}

#[test]
fn the_graph_decides_where_until_is_impossible_or_certain() {
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let states = random.usize(1..60);
        let graph = Graph::random(random, states);
        let [through, target] = [0.9, 0.1].map(|share| subset(random, states, share));
        let decided = decide_until(&graph.engine, Some(&graph.set(&through)), &graph.set(&target)).unwrap();
        let possible = graph.reached(&target, &through, false);
        let goes_on: Vec<bool> = (0..states).map(|state| through[state] && !target[state]).collect();
        for state in 0..states {
            let ahead = graph.reached(&(0..states).map(|other| other == state).collect::<Vec<_>>(), &goes_on, true);
            assert_eq!(decided.never.contains(state as u64), !possible[state]);
            assert_eq!(
                decided.surely.contains(state as u64),
                (0..states).all(|other| !ahead[other] || possible[other])
            );
        }
    }
}

#[test]
fn a_long_path_takes_few_passes_in_order_or_shuffled() {
    const STATES: usize = 100_000;
    let mut names: Vec<usize> = (0..STATES).collect();
    for most_passes in [8, 200] {
        let edges: Vec<_> = names.windows(2).flat_map(|pair| [(pair[0], pair[1]), (pair[1], pair[0])]).collect();
        let graph = Graph::new(STATES, &edges);
        let classes = closed_classes(&graph.engine, None).unwrap();
        assert_eq!((classes.count(), classes.recurrent.count()), (1, STATES as u64));
        assert!(graph.engine.passes() <= most_passes, "{} passes", graph.engine.passes());
        let mark = |marked: usize| (0..STATES).map(|state| state == marked).collect::<Vec<_>>();
        graph
            .check_reach(&mark(names[50_000]), &mark(names[90_000]).iter().map(|blocked| !blocked).collect::<Vec<_>>());
        Rng::with_seed(1).shuffle(&mut names);
    }
}
