//! The federation check: every import against its export, and every export against its past.

use foldhash::{HashMap, HashSet};

use super::{
    Affected, Application, Code, Dto, Export, Import, Kind, Problem, Report,
    compare::{Comparer, Flaw},
    json::same_schema,
};

/// An application's name, and one skill of it.
type Address<'a> = (&'a str, Kind, &'a str);

/// Checks the `current` applications against each other, and their exports against the `previous` snapshots.
///
/// `strict` makes an error of `federation.version-not-bumped`.
pub fn check(current: &[Application], previous: &[Application], strict: bool) -> Report {
    let federation = Federation::of(current);
    let mut report = Report { applications: current.len(), contracts: 0, problems: federation.duplicates() };
    let mut comparer = Comparer::default();
    for call in calls(current) {
        match federation.exports_for(call) {
            Ok((producer, exports)) => {
                report.contracts += 1;
                // A skill that is in several lists would repeat its problems.
                let mut seen = HashSet::default();
                let problems = exports.iter().flat_map(|export| call.problems_with(producer, export, &mut comparer));
                report.problems.extend(problems.filter(|it| exports.len() == 1 || seen.insert(it.message.clone())));
            }
            Err(problem) => report.problems.push(problem),
        }
    }
    report.problems.extend(federation.unbumped(previous).into_iter().map(|it| Problem { is_warning: !strict, ..it }));
    report
}

struct Federation<'a> {
    current: &'a [Application],
    /// Of several with one name, the first stands for the application.
    named: HashMap<&'a str, Vec<&'a Application>>,
    exports: HashMap<Address<'a>, Vec<&'a Export>>,
}

impl<'a> Federation<'a> {
    fn of(current: &'a [Application]) -> Self {
        let named = group(current.iter().map(|it| (it.name.as_str(), it)));
        let exports = named.values().flat_map(|namesakes| exports(namesakes[0]));
        let exports = group(exports.map(|(producer, export)| (address(producer, export), export)));
        Self { current, named, exports }
    }

    fn duplicates(&self) -> Vec<Problem> {
        let mut repeated: Vec<_> = self.named.iter().filter(|(_, namesakes)| namesakes.len() > 1).collect();
        if repeated.is_empty() {
            return Vec::new();
        }
        repeated.sort_by_key(|(name, _)| **name);
        let callers = group(calls(self.current).map(|call| (call.address().0, call)));
        let problems = repeated.into_iter().map(|(name, namesakes)| {
            let files = namesakes.iter().map(|it| it.file.as_str()).collect::<Vec<_>>().join(", ");
            let message = format!("there are {} snapshots of `{name}`: {files}", namesakes.len());
            of_producer(Code::DuplicateApplication, namesakes[1], &message, callers.get(name))
        });
        problems.collect()
    }

    fn exports_for(&self, call: Call<'a>) -> Result<(&'a Application, &[&'a Export]), Problem> {
        let (name, kind, skill) = call.address();
        if call.import.foreign {
            let problem = call.problem(Code::ForeignImport, "the import is foreign, so it is not compared");
            return Err(Problem { is_warning: true, ..problem });
        }
        let Some(namesakes) = self.named.get(name) else {
            return Err(call.problem(Code::MissingSnapshot, &format!("there is no snapshot of `{name}`")));
        };
        let Some(exports) = self.exports.get(&call.address()) else {
            return Err(call.problem(Code::MissingTarget, &format!("`{name}` does not export `{skill}` over {kind}")));
        };
        Ok((namesakes[0], exports))
    }

    fn unbumped(&self, previous: &'a [Application]) -> Vec<Problem> {
        if previous.is_empty() {
            return Vec::new();
        }
        let release = |producer: &'a Application, export: &'a Export| {
            let version = if export.version.is_empty() { &producer.version } else { &export.version };
            (address(producer, export), version.as_str())
        };
        let past = group(previous.iter().flat_map(exports).map(|old| (release(old.0, old.1), old)));
        let callers = group(calls(self.current).map(|call| (call.address(), call)));
        let mut reported = HashSet::default();
        let problems = self.current.iter().flat_map(exports).filter_map(|new| {
            let key @ (address @ (name, _, skill), version) = release(new.0, new.1);
            let (side, old) = past.get(&key)?.iter().find_map(|old| Some((changed_side(*old, new)?, &old.0.file)))?;
            reported.insert((name, skill, version)).then(|| {
                let message =
                    format!("the {side} of {name}/{skill} differs from {old}, under the same version {version}");
                of_producer(Code::VersionNotBumped, new.0, &message, callers.get(&address))
            })
        });
        problems.collect()
    }
}

fn changed_side(old: (&Application, &Export), new: (&Application, &Export)) -> Option<&'static str> {
    let same = |before: Option<&str>, after: Option<&str>| match (
        before.and_then(|dto| old.0.schema(dto)),
        after.and_then(|dto| new.0.schema(dto)),
    ) {
        (Some(before), Some(after)) => same_schema(before, after),
        (before, after) => before == after,
    };
    if !same(name_of(&old.1.input), name_of(&new.1.input)) {
        return Some("input");
    }
    let before: HashMap<_, _> = old.1.outputs.iter().map(|it| (&it.finish, it.dto.as_deref())).collect();
    let mut after = new.1.outputs.iter();
    let kept = old.1.outputs.len() == after.len()
        && after.all(|it| before.get(&it.finish).is_some_and(|before| same(*before, it.dto.as_deref())));
    (!kept).then_some("output")
}

/// An import, with the application that it belongs to.
#[derive(Clone, Copy)]
struct Call<'a> {
    consumer: &'a Application,
    import: &'a Import,
}

/// One end of a call, and the name of its schema for one direction.
type End<'a> = (&'a Application, Option<&'a str>);

impl<'a> Call<'a> {
    fn address(self) -> Address<'a> {
        (&self.import.target.application, self.import.kind, &self.import.target.skill)
    }

    fn problems_with(self, producer: &'a Application, export: &'a Export, comparer: &mut Comparer<'a>) -> Vec<Problem> {
        let Self { consumer, import } = self;
        let (sent, taken) = ((consumer, name_of(&import.input)), (producer, name_of(&export.input)));
        let mut problems = self.one_way("input", sent, taken, comparer);

        let handled = &import.target.finishes;
        for finish in handled.iter().filter(|name| export.outputs.iter().all(|it| it.finish != **name)) {
            problems.push(self.problem(Code::UnknownFinish, &format!("the skill has no finish `{finish}`")));
        }
        let expected = (consumer, name_of(&import.output));
        if export.outputs.is_empty() {
            problems.extend(self.one_way("output", (producer, None), expected, comparer));
        }
        for it in export.outputs.iter().filter(|it| handled.is_empty() || handled.contains(&it.finish)) {
            let side = if export.outputs.len() == 1 { "output" } else { &format!("output of finish `{}`", it.finish) };
            problems.extend(self.one_way(side, (producer, it.dto.as_deref()), expected, comparer));
        }
        problems
    }

    fn one_way(self, side: &str, sender: End<'a>, receiver: End<'a>, comparer: &mut Comparer<'a>) -> Vec<Problem> {
        let lost = |owner: &Application, dto: &str| {
            let reason = format!("{side}: the snapshot of `{}` lacks the schema `{dto}`", owner.name);
            vec![self.problem(Code::IncompatibleSchema, &reason)]
        };
        let Some(dto) = receiver.1 else { return Vec::new() };
        let Some(accepted) = receiver.0.schema(dto) else { return lost(receiver.0, dto) };
        let Some(dto) = sender.1 else {
            if comparer.flaws(&serde_json::Value::Bool(true), accepted).is_empty() {
                return Vec::new();
            }
            let (sender, receiver) = (&sender.0.name, &receiver.0.name);
            let reason = format!("{side}: `{sender}` states no schema, but `{receiver}` expects a shape");
            return vec![self.problem(Code::Unjudged, &reason)];
        };
        let Some(sent) = sender.0.schema(dto) else { return lost(sender.0, dto) };
        let problems = comparer.flaws(sent, accepted).iter().map(|flaw @ Flaw { reason, is_unjudged, .. }| {
            let (code, path) = (if *is_unjudged { Code::Unjudged } else { Code::IncompatibleSchema }, flaw.path());
            let at = if path.is_empty() { String::new() } else { format!(" at `{path}`") };
            self.problem(code, &format!("{side}{at}: {reason}")).at(path)
        });
        problems.collect()
    }

    fn problem(self, code: Code, reason: &str) -> Problem {
        let (consumer, (producer, _, skill)) = (self.consumer.name.as_str(), self.address());
        let target = if producer.is_empty() { &self.import.client } else { &format!("{producer}/{skill}") };
        Problem {
            producer: (!producer.is_empty()).then(|| producer.into()),
            consumer: Some(consumer.into()),
            blast_radius: self.affected().collect(),
            ..Problem::new(code, &self.consumer.file, &format!("{consumer} calls {target}: {reason}"))
        }
    }

    fn affected(self) -> impl Iterator<Item = Affected> {
        let Import { used_by, client, .. } = self.import;
        let unstated = used_by.is_empty().then_some(("", client));
        used_by.iter().map(|it| (it.workflow.as_str(), &it.tool)).chain(unstated).map(|(workflow, tool)| Affected {
            application: self.consumer.name.clone(),
            workflow: workflow.into(),
            tool: tool.clone(),
        })
    }
}

fn of_producer(code: Code, producer: &Application, message: &str, callers: Option<&Vec<Call<'_>>>) -> Problem {
    Problem {
        producer: Some(producer.name.as_str().into()),
        blast_radius: callers.into_iter().flatten().flat_map(|call| call.affected()).collect(),
        ..Problem::new(code, &producer.file, message)
    }
}

fn calls(applications: &[Application]) -> impl Iterator<Item = Call<'_>> {
    applications.iter().flat_map(|consumer| consumer.imports.iter().map(move |import| Call { consumer, import }))
}

fn exports(producer: &Application) -> impl Iterator<Item = (&Application, &Export)> {
    producer.exports.iter().map(move |export| (producer, export))
}

fn address<'a>(producer: &'a Application, export: &'a Export) -> Address<'a> {
    (&producer.name, export.kind, &export.skill)
}

fn name_of(dto: &Option<Dto>) -> Option<&str> {
    dto.as_ref().map(|it| it.dto.as_str())
}

fn group<K: Eq + std::hash::Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> HashMap<K, Vec<V>> {
    let mut groups = HashMap::<K, Vec<V>>::default();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}
