use serde::Deserialize;
use serde_json::{Map, Value};

use crate::settings::{Setting, settings};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    /// Behaviour cloning.
    Bc,
    Iql,
    #[serde(rename = "td3bc")]
    Td3Bc,
}

settings! {
    struct OwnSettings;

    learning_rate = Number(1e-9, 1.0), "0.002", Log(3e-4, 4e-3);
    batch_size = Integer(1, 65_536), "256", Fixed;
    net_arch = Widths, "[64, 64]", Ordered("[[64, 64], [128, 128]]");
    gamma = Number(0.0, 0.9999), "0.98", NearOne(0.95, 0.995);
    tau = Number(0.0, 1.0), "0.02", Log(0.005, 0.05);
    /// A state is worth this expectile of the values of the actions that were logged in it.
    expectile: built f32 = Number(0.5, 0.999), "0.8", Linear(0.6, 0.95);
    /// How sharply cloning prefers the better logged actions, for each deviation of the advantages.
    inverse_temperature: built f32 = Number(0.0, 1000.0), "0.5", Log(0.1, 5.0);
    /// How far the critics may take an action from the logged one, in deviations of the logged actions.
    reach: built f32 = Number(0.0, 1000.0), "0.5", Log(0.05, 2.0);
}

/// A checked value for each setting of any method.
#[derive(Clone)]
pub struct OfflineSettings {
    pub(super) shared: crate::settings::Settings,
    pub(super) expectile: f32,
    pub(super) inverse_temperature: f32,
    pub(super) reach: f32,
}

impl Method {
    pub const ALL: [Self; 3] = [Self::Bc, Self::Iql, Self::Td3Bc];

    pub fn name(self) -> &'static str {
        ["bc", "iql", "td3bc"][self as usize]
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        let plain = name.trim().to_lowercase().replace(['+', '_', '-'], "");
        let found = Self::ALL.into_iter().find(|method| method.name() == plain);
        found.ok_or(format!("there is no method `{name}` for logs without a simulator; the choices are bc, iql, td3bc"))
    }

    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        SETTINGS.iter().filter(move |setting| match setting.name {
            "gamma" | "tau" => self != Self::Bc,
            "expectile" | "inverse_temperature" => self == Self::Iql,
            "reach" => self == Self::Td3Bc,
            _ => true,
        })
    }

    /// Its defaults, with those of `given` that it has.
    pub fn values(self, given: &Map<String, Value>) -> Result<Map<String, Value>, String> {
        let mut values = all_values(given)?;
        values.retain(|name, _| self.settings().any(|setting| setting.name == name));
        Ok(values)
    }
}

fn all_values(given: &Map<String, Value>) -> Result<Map<String, Value>, String> {
    if let Some(name) = given.keys().find(|name| SETTINGS.iter().all(|setting| setting.name != *name)) {
        let names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
        return Err(format!("`{name}` is not a setting for logs without a simulator; those are {}", names.join(", ")));
    }
    let value = |setting: &Setting| {
        let default = serde_json::from_str(setting.default).unwrap_or_default();
        let value = given.get(setting.name).unwrap_or(&default);
        let checked =
            setting.kind.check(value).ok_or(format!("`{}` is {value}; use {}", setting.name, setting.kind))?;
        Ok((setting.name.to_owned(), checked))
    };
    SETTINGS.iter().map(value).collect()
}

impl OfflineSettings {
    pub fn new(given: &Map<String, Value>) -> Result<Self, String> {
        let mut values = all_values(given)?;
        values.insert("activation_fn".into(), "relu".into());
        let typed = |error: serde_json::Error| error.to_string();
        let OwnSettings { expectile, inverse_temperature, reach } = OwnSettings::deserialize(&values).map_err(typed)?;
        Ok(Self { shared: Deserialize::deserialize(&values).map_err(typed)?, expectile, inverse_temperature, reach })
    }

    /// The arithmetic of one update.
    pub fn flops(&self, method: Method, spaces: &rlsmith_env::Spaces) -> f64 {
        let inputs = rlsmith_policy::internal::Encoder::new(&spaces.observation, 1).width() + spaces.action.flat_len();
        let forward = 2.0 * self.shared.critic_shape(inputs).parameter_count() as f64;
        [3.0, 15.0, 12.0][method as usize] * forward * self.shared.batch_size as f64
    }
}
