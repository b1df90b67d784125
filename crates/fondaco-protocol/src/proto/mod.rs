//! The model as gRPC's protobuf messages.

pub mod read;
pub mod write;

/// The path of the service, to which a method's name is added.
pub const SERVICE: &str = "/lf.a2a.v1.A2AService/";
