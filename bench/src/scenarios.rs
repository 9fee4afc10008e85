//! The names of the scenarios, and the environment that each requires.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Scenario {
    Pause,
    PauseFirst,
    Fork,
    Clone,
    #[value(name = "fork-32")]
    Fork32,
    CloneMemory,
    Hibernate,
    WakeRemote,
    ScaleToReady,
    #[value(name = "generation-200")]
    Generation200,
    ReadyLatency,
    ImageFirstBoot,
    ImageSecondBoot,
    Exec,
    Copy,
    PortForward,
    PoolScaleOut,
    PoolControlPlane,
    CniSwitch,
    LabApply,
    ManyVms,
    ManySets,
    Commands,
    /// Also runs rollback-8.
    #[value(name = "checkpoint-8", alias = "rollback-8")]
    Checkpoint8,
    WakeOnConnect,
}

/// The environment that a scenario requires.
#[derive(Clone, Copy, PartialEq)]
pub enum Environment {
    PerGuest,
    WithKubelet,
    Standalone,
}

impl Scenario {
    pub fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }

    pub fn environment(self) -> Environment {
        match self {
            Self::Exec | Self::Copy | Self::PortForward => Environment::WithKubelet,
            Self::PoolScaleOut
            | Self::PoolControlPlane
            | Self::CniSwitch
            | Self::Checkpoint8
            | Self::WakeOnConnect
            | Self::LabApply => Environment::Standalone,
            Self::ManyVms | Self::ManySets | Self::Commands => Environment::Standalone,
            _ => Environment::PerGuest,
        }
    }
}
