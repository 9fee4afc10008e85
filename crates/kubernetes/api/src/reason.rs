//! Defines the machine-readable reasons in conditions, reports and Events.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

/// The name of each variant is its user-visible spelling.
///
/// Conditions and reports store a reason as a string, because it can also come from Kubernetes, from
/// the supervisor or from a newer release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr, strum::Display, strum::EnumString)]
pub enum Reason {
    // These reasons apply to any kind.
    RequestRefused,
    Ready,
    Unschedulable,
    // These reasons apply to CocoonSet, Checkpoint and VMSnapshot.
    CheckpointDamaged,
    MemberGone,
    NoGuestAgent,
    NoSuchCheckpoint,
    NotDeleted,
    OtherImage,
    SetDeleted,
    TimedOut,
    // These reasons apply to CocoonHibernation.
    CannotHibernate,
    HeldAsleep,
    NotStarted,
    PodEnded,
    PodNotFound,
    // These reasons apply to the KubeVirt kinds.
    Completed,
    FailedCreate,
    FailedDelete,
    FailedUpdate,
    GuestFailed,
    GuestNotReady,
    GuestNotRunning,
    Hibernated,
    PodTerminating,
    SuccessfulPaused,
    TemplateChanged,
    VMINotExists,
    // A VM node reports these reasons, and the operator or a client acts on them.
    CreateContainerConfigError,
    ErrImagePull,
    HibernateFailed,
    InvalidVM,
    PushFailed,
}

impl PartialEq<Reason> for String {
    fn eq(&self, reason: &Reason) -> bool {
        self == reason.as_ref()
    }
}

/// A machine-readable reason and a human-readable message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusDetail {
    pub reason: String,
    pub message: String,
}

impl StatusDetail {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason: reason.to_string(),
            message: message.into(),
        }
    }

    /// Returns `None` for a reason that [`Reason`] does not list.
    pub fn known_reason(&self) -> Option<Reason> {
        self.reason.parse().ok()
    }

    /// Uses the name of a resource's `phase` as the reason.
    pub fn from_phase(phase: impl std::fmt::Debug, message: impl Into<String>) -> Self {
        Self {
            reason: format!("{phase:?}"),
            message: message.into(),
        }
    }
}

/// The status of a resource that has a Ready condition and a Failed phase.
pub trait ReadyStatus {
    fn ready_condition(&self) -> Option<&Condition>;
    fn is_failed(&self) -> bool;
}

macro_rules! impl_ready_status {
    ($($module:ident::$status:ident),*) => {$(
        impl ReadyStatus for crate::$module::$status {
            fn ready_condition(&self) -> Option<&Condition> {
                self.conditions.first()
            }

            fn is_failed(&self) -> bool {
                self.phase == crate::$module::Phase::Failed
            }
        }
    )*};
}

impl_ready_status!(
    checkpoint::CheckpointStatus,
    cocoonset::CocoonSetStatus,
    hibernation::CocoonHibernationStatus
);
