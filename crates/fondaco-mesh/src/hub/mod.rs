//! What many snapshots and execution records show together: who calls whom, how well, and at what cost.

mod blast;
mod durations;
mod graph;
mod health;
mod radar;
#[cfg(test)]
mod tests;
mod trees;

pub use self::{
    blast::{Impact, Reached, blast_radius},
    durations::Durations,
    graph::{Edge, Graph, Node},
    health::{Health, Run},
    radar::{Blip, radar},
    trees::{Forest, Span, Tree},
};
