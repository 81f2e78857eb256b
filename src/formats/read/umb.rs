//! The Unified Markov Binary format: a tar file of arrays, with an index in JSON.

use super::array::{Array, Element, Kind, Values};
use super::chain::Chain;
use super::fields::Role;
use super::unpack::{Content, ENDLESS, Unpacked, most_unpacked};
use crate::context::{Context, Progress, Reservation};
use crate::error::{AtPath, Result};
use crate::expr::Type;
use rustc_hash::FxHashMap;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::io::Read;
use std::path::Path;

/// What a member takes, and how much of its content may be kept with no reservation of its own.
const MEMBER_BYTES: u64 = 1 << 10;
const SMALL_MEMBER: u64 = 1 << 16;
/// What an object and any other value take in the parsed index.
const OBJECT_BYTES: usize = 768;
const VALUE_BYTES: usize = 128;
const INITIAL: &str = "state-is-initial.bin";
const PURPOSE: &str = "the archive's index and members";

struct Archive {
    index: Value,
    /// Properties choose a reward structure by its place, which `index` has forgotten.
    reward_places: FxHashMap<String, usize>,
    members: FxHashMap<String, Array>,
    _held: Reservation,
}

#[derive(Deserialize)]
struct Outline {
    annotations: Annotations,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(deserialize_with = "places_of_keys")]
    rewards: FxHashMap<String, usize>,
}

fn places_of_keys<'de, D: Deserializer<'de>>(object: D) -> Result<FxHashMap<String, usize>, D::Error> {
    struct Keys;
    impl<'de> Visitor<'de> for Keys {
        type Value = FxHashMap<String, usize>;

        fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut places = FxHashMap::default();
            while let Some((key, _)) = entries.next_entry::<String, IgnoredAny>()? {
                let place = places.len();
                places.insert(key, place);
            }
            Ok(places)
        }
    }
    object.deserialize_map(Keys)
}

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut chain = Chain::of_rates(context, path.display().to_string());
    let mut archive = Archive::unpack(&chain, path)?;
    archive.check_promises(&chain)?;
    let system = archive.index["transition-system"].take();
    if system["#players"].as_u64().unwrap_or(0) != 0 || system["time"] == "urgent-stochastic" {
        return Err(chain.fault("this model has choices (an MDP or the like), and only Markov chains can be read"));
    }
    if system["time"] == "discrete" {
        chain.notice_probabilities();
    }
    chain.states = system["#states"].as_u64().ok_or_else(|| chain.fault("index.json does not give `#states`"))?;
    let rewards = archive.take_rewards(&mut chain)?;
    read_transitions(&mut chain, &mut archive, &system, &rewards)?;
    super::finish::check_size(&chain)?;
    archive.read_label(&mut chain, "init", INITIAL)?;
    for (id, name, _) in archive.annotations("aps") {
        archive.read_label(&mut chain, &name, &annotation("aps", &id, "states"))?;
    }
    archive.read_variables(&mut chain)?;
    Ok(chain)
}

/// The member with an annotation's values on states, choices or branches.
fn annotation(group: &str, id: &str, kind: &str) -> String {
    format!("annotations/{group}/{id}/{kind}/values.bin")
}

fn element(chain: &Chain, declared: &Value) -> Result<Element> {
    let (kind, usual) = match declared["type"].as_str().unwrap_or("double") {
        "double" => (Some(Kind::Real), 64),
        "int" => (Some(Kind::Signed), 64),
        "uint" => (Some(Kind::Unsigned), 64),
        "rational" => (Some(Kind::Rational), 128),
        _ => (None, 0),
    };
    let element = kind.and_then(|kind| Element::new(kind, declared["size"].as_u64().unwrap_or(usual) / 8));
    element.ok_or_else(|| chain.fault(format!("values of type {declared} cannot be read; export them as doubles")))
}

/// The rewards on states, choices and branches, each with its field.
type Rewards = [Vec<(usize, Array)>; 3];

impl Archive {
    fn unpack(chain: &Chain, path: &Path) -> Result<Self> {
        let input = Unpacked::open(&chain.context, path, Content::Arrays)?;
        let gauge = input.gauge.clone();
        let mut tar = tar::Archive::new(input);
        let (mut index, mut members) = (None::<Value>, FxHashMap::default());
        let (mut outline, mut held) = (None::<Outline>, chain.context.memory.reserve(0, PURPOSE)?);
        let no_archive = |error| chain.fault(format!("this is no sound UMB archive: {error}"));
        // Raw entries, because the library would read a long name of any size into memory.
        let mut long_name = None;
        for entry in tar.entries().map_err(no_archive)?.raw(true) {
            chain.context.progress(Progress { stage: "reading", fraction: gauge.fraction(), ..Progress::default() });
            let mut entry = entry.map_err(no_archive)?;
            if entry.size() > most_unpacked(gauge.size) {
                return Err(chain.fault(ENDLESS));
            }
            let kind = entry.header().entry_type();
            if kind.is_gnu_longname() || kind.is_pax_local_extensions() {
                let mut text = String::new();
                entry.take(1 << 16).read_to_string(&mut text).map_err(no_archive)?;
                let pax_path = text.lines().find_map(|line| Some(line.split_once(" path=")?.1));
                long_name =
                    if kind.is_gnu_longname() { Some(text.trim_end_matches('\0')) } else { pax_path }.map(String::from);
                continue;
            }
            let name = long_name.take().unwrap_or_else(|| String::from_utf8_lossy(&entry.path_bytes()).into_owned());
            let name = name.trim_start_matches("./");
            if name == "index.json" {
                let mut text = Vec::new();
                held.resize(held.bytes() + 2 * entry.size(), PURPOSE)?;
                entry.read_to_end(&mut text).map_err(no_archive)?;
                let objects = memchr::memchr2_iter(b'{', b'[', &text).count();
                let tree = OBJECT_BYTES * objects + VALUE_BYTES * memchr::memchr_iter(b',', &text).count();
                held.resize(held.bytes() + tree as u64, PURPOSE)?;
                index =
                    Some(serde_json::from_slice(&text).map_err(|error| chain.fault(format!("index.json: {error}")))?);
                outline = serde_json::from_slice(&text).ok();
            } else if name.ends_with(".bin") && !name.starts_with("actions/") {
                let bytes = MEMBER_BYTES + 2 * name.len() as u64 + entry.size().min(SMALL_MEMBER);
                held.resize(held.bytes() + bytes, PURPOSE)?;
                let source = format!("{}, member {name}", chain.source);
                members.insert(name.to_owned(), Array::read(&chain.context, &source, &mut entry, Element::BYTE)?);
            }
        }
        // The checksum of a compressed archive lies at its very end.
        std::io::copy(&mut tar.into_inner(), &mut std::io::sink()).at(path)?;
        let index = index.filter(Value::is_object).ok_or_else(|| chain.fault("the archive has no index.json"))?;
        if index["format-version"] != 1 {
            return Err(chain.fault(format!("it has version {} of UMB, and only 1 is known", index["format-version"])));
        }
        Ok(Self {
            index,
            reward_places: outline.map(|it| it.annotations.rewards).unwrap_or_default(),
            members,
            _held: held,
        })
    }

    /// A member that is missing would pass for zeros.
    fn check_promises(&self, chain: &Chain) -> Result<()> {
        let has_initial = self.index["transition-system"]["#initial-states"].as_u64().is_some_and(|count| count > 0);
        let mut promised = Vec::from_iter(has_initial.then(|| INITIAL.to_owned()));
        for group in ["aps", "rewards"] {
            for (id, about) in self.index["annotations"][group].as_object().into_iter().flatten() {
                let kinds = about["applies-to"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let is_there = |kind: &&str| self.index["transition-system"][format!("#{kind}")] != 0;
                promised.extend(kinds.filter(is_there).take(3).map(|kind| annotation(group, id, kind)));
            }
        }
        let missing = promised.into_iter().find(|name| !self.members.contains_key(name));
        missing.map_or(Ok(()), |name| Err(chain.fault(format!("the archive lacks {name}, which index.json promises"))))
    }

    fn take(&mut self, name: &str, element: Element) -> Option<Array> {
        self.members.remove(name).map(|array| array.retyped(element))
    }

    /// The identifier, name and type of each annotation in a group.
    fn annotations(&self, group: &str) -> Vec<(String, String, Value)> {
        let listed = self.index["annotations"][group].as_object().into_iter().flatten();
        listed
            .map(|(id, about)| (id.clone(), about["alias"].as_str().unwrap_or(id).into(), about["type"].clone()))
            .collect()
    }

    fn take_rewards(&mut self, chain: &mut Chain) -> Result<Rewards> {
        let mut rewards = Rewards::default();
        let mut listed = self.annotations("rewards");
        listed.sort_by_key(|(id, ..)| self.reward_places.get(id).copied());
        for (id, name, declared) in listed {
            chain.fields.declare_new(&chain.source, Role::StateReward, &name)?;
            let roles = [Role::StateReward, Role::TransitionReward, Role::TransitionReward];
            for ((kind, role), list) in ["states", "choices", "branches"].into_iter().zip(roles).zip(&mut rewards) {
                if let Some(array) = self.take(&annotation("rewards", &id, kind), element(chain, &declared)?) {
                    list.push((chain.fields.declare(role, &name)?, array));
                }
            }
        }
        Ok(rewards)
    }

    fn read_label(&mut self, chain: &mut Chain, name: &str, member: &str) -> Result<()> {
        let field = chain.fields.declare(Role::Label, name)?;
        let Some(bits) = self.take(member, Element::BYTE) else { return Ok(()) };
        let mut bytes = bits.values();
        for first in (0..chain.states).step_by(8) {
            let byte = bytes.next()? as u8;
            for state in (first..chain.states.min(first + 8)).filter(|state| byte >> (state - first) & 1 == 1) {
                chain.fields.set(field, state, 1.0)?;
            }
        }
        Ok(())
    }

    fn read_variables(&mut self, chain: &mut Chain) -> Result<()> {
        let Some(records) = self.take("valuations/states/valuations.bin", Element::BYTE) else { return Ok(()) };
        let Some((variables, bits)) = Packed::layout(&self.index["valuations"]["states"]["classes"]) else {
            chain.notice("its variables are not all plain numbers, so they are left out");
            return Ok(());
        };
        records.check_length(chain.states.saturating_mul(bits / 8))?;
        let (first, mut values) = (chain.fields.list.len(), vec![0.0; variables.len()]);
        for variable in &variables {
            let field = chain.fields.declare_new(&chain.source, Role::Variable, variable.name)?;
            chain.fields.list[field].kind = variable.kind;
        }
        // The padding lets every variable be read as sixteen bytes.
        let (mut bytes, mut record) = (records.values(), vec![0; records.length.min(bits / 8) as usize + 16]);
        for state in 0..chain.states {
            for byte in &mut record[..bits as usize / 8] {
                *byte = bytes.next()? as u8;
            }
            values.iter_mut().zip(&variables).for_each(|(value, variable)| *value = variable.value(&record));
            chain.fields.set_variables(first, state, &mut values)?;
        }
        Ok(())
    }
}

/// A variable within a state's record of bits.
struct Packed<'a> {
    name: &'a str,
    kind: Type,
    signed: bool,
    start: u64,
    bits: u64,
    offset: f64,
}

impl<'a> Packed<'a> {
    /// The variables, and the bits in a record.
    fn layout(classes: &'a Value) -> Option<(Vec<Self>, u64)> {
        let [class] = &classes.as_array()?[..] else { return None };
        let (mut variables, mut start) = (Vec::new(), 0u64);
        for item in class["variables"].as_array()? {
            if let Some(padding) = item["padding"].as_u64() {
                start = start.checked_add(padding).filter(|&end| end < 1 << 32)?;
                continue;
            }
            let (kind, signed, usual) = match item["type"]["type"].as_str().filter(|_| item["is-optional"] != true)? {
                "bool" => (Type::Bool, false, 1),
                "uint" => (Type::Int, false, 64),
                "int" => (Type::Int, true, 64),
                "double" => (Type::Real, false, 64),
                _ => return None,
            };
            let bits = Some(item["type"]["size"].as_u64().unwrap_or(usual)).filter(|&bits| bits <= 64)?;
            let offset = item["offset"].as_f64().unwrap_or(0.0);
            variables.push(Self { name: item["name"].as_str()?, kind, signed, start, bits, offset });
            start += bits;
        }
        Some((variables, start.next_multiple_of(8)))
    }

    #[inline]
    fn value(&self, record: &[u8]) -> f64 {
        if self.bits == 1 && self.kind == Type::Bool && self.offset == 0.0 {
            return f64::from(record[self.start as usize / 8] >> (self.start % 8) & 1);
        }
        let around: u128 = bytemuck::pod_read_unaligned(&record[self.start as usize / 8..][..16]);
        let raw = (u128::from_le(around) >> (self.start % 8)) & ((1 << self.bits) - 1);
        let is_negative = self.signed && raw << 1 >> self.bits == 1;
        let stored = match self.kind {
            Type::Real => f64::from_bits(raw as u64),
            _ if is_negative => (raw as i128 - (1 << self.bits)) as f64,
            _ => raw as u64 as f64,
        };
        stored + self.offset
    }
}

/// How many items each owner has: one, unless there is an array of offsets.
struct Counts<'a> {
    offsets: Option<Values<'a>>,
    last: u64,
}

impl<'a> Counts<'a> {
    fn new(offsets: Option<&'a Array>) -> Self {
        Self { offsets: offsets.map(|offsets| offsets.values_from(1)), last: 0 }
    }

    fn next(&mut self) -> Result<u64> {
        self.offsets.as_mut().map_or(Ok(1), |offsets| offsets.step(&mut self.last))
    }
}

fn read_transitions(chain: &mut Chain, archive: &mut Archive, system: &Value, rewards: &Rewards) -> Result<()> {
    let [choices, branches, targets] = ["state-to-choices.bin", "choice-to-branches.bin", "branch-to-target.bin"]
        .map(|name| archive.take(name, Element::INDEX));
    let chances = archive.take("branch-to-probability.bin", element(chain, &system["branch-probability-type"])?);
    let exits = archive.take("state-to-exit-rate.bin", element(chain, &system["exit-rate-type"])?);
    let (Some(targets), Some(chances)) = (targets, chances) else {
        return Err(chain.fault("the archive lacks branch-to-target.bin or branch-to-probability.bin"));
    };
    if exits.is_none() && system["time"] != "discrete" {
        return Err(chain.fault("the archive lacks state-to-exit-rate.bin"));
    }
    exits.as_ref().map_or(Ok(()), |exits| exits.check_length(chain.states))?;
    let promised = system["#branches"].as_u64().unwrap_or(targets.length);
    targets.check_length(promised).and(chances.check_length(promised))?;

    let (mut choices, mut branches) = (Counts::new(choices.as_ref()), Counts::new(branches.as_ref()));
    let (mut targets, mut chances, mut exits) = (targets.values(), chances.values(), exits.as_ref().map(Array::values));
    let [mut on_states, mut on_choices, mut on_branches] =
        rewards.each_ref().map(|list| list.iter().map(|(field, array)| (*field, array.values())).collect::<Vec<_>>());
    let (mut rates, mut found) = (Rates::default(), 0);
    for state in 0..chain.states {
        let exit = exits.as_mut().map_or(Ok(1.0), Values::next)?;
        earn(chain, &mut on_states, state, 1.0)?;
        match choices.next()? {
            0 => continue,
            1 => earn(chain, &mut on_choices, state, exit)?,
            _ => return Err(chain.fault(format!("state {state} has several choices, so this is no Markov chain"))),
        }
        for _ in 0..branches.next()? {
            let rate = rates.recover(chances.next()?, exit);
            chain.push(state, targets.index()?, rate)?;
            earn(chain, &mut on_branches, state, rate)?;
            found += 1;
        }
    }
    if found == promised {
        Ok(())
    } else {
        Err(chain.fault(format!("the states have {found} of the {promised} branches")))
    }
}

#[inline]
fn earn(chain: &mut Chain, rewards: &mut [(usize, Values<'_>)], state: u64, rate: f64) -> Result<()> {
    rewards.iter_mut().try_for_each(|(field, values)| chain.fields.set(*field, state, rate * values.next()?))
}

/// Undoes the rounding of `rate / exit`, which would scatter one rate over neighbouring doubles
/// and defeat the store's dictionary. It remembers one rate for each neighbourhood.
struct Rates(Vec<f64>);

impl Default for Rates {
    fn default() -> Self {
        Self(vec![0.0; 1 << 12])
    }
}

impl Rates {
    /// A remembered rate if it gives exactly this probability, or else the product. The true rate
    /// always does, so once it is remembered it stays.
    #[inline]
    fn recover(&mut self, chance: f64, exit: f64) -> f64 {
        let product = chance * exit;
        let known = &mut self.0[((product as f32).to_bits().wrapping_mul(0x9e37_79b9) >> 20) as usize];
        if *known != product && (*known / exit != chance || !chance.is_normal()) {
            *known = product;
        }
        *known
    }
}
