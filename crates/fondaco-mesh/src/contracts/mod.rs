//! Contracts between applications: what each one exports and imports, and whether the two ends of every call agree.
//!
//! An [`Application`] is built in code, read from a snapshot or taken from an agent card. [`check`] compares them.
//! Nothing here reads a file or opens a connection.
//!
//! Two schemas are called compatible only if every value that the sender may send is valid for the receiver. That rests
//! on one assumption: a sender's object has only the properties that it declares, unless its schema has
//! `additionalProperties` or `patternProperties` other than `false`. Without it, no optional field could ever be added.

mod application;
mod card;
mod check;
mod compare;
mod json;
mod report;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::{
    application::{Application, Dto, Export, Exported, Finish, Import, Imported, Kind, Schema, Target, Usage},
    check::check,
    json::schema_hash,
    report::{Affected, Code, Problem, Report},
    snapshot::read_snapshots,
};
