//! What an FMU's modelDescription.xml says.

use std::collections::HashMap;

use serde::Serialize;

use super::xml::Element;

const MAX_VARIABLES: usize = 1_000_000;

/// How a value is stored, which decides the functions that read and write it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Type {
    Float64,
    Float32,
    Int8,
    UInt8,
    Int16,
    UInt16,
    Int32,
    UInt32,
    Int64,
    UInt64,
    Boolean,
    String,
}

impl Type {
    pub const ALL: [Self; 12] = {
        use Type::*;
        [Float64, Float32, Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64, Boolean, String]
    };

    /// Its name in the XML and in the functions of that version.
    pub fn name(self, version: u8) -> String {
        match (self, version) {
            (Self::Float64, 2) => "Real".into(),
            (Self::Int32, 2) => "Integer".into(),
            _ => format!("{self:?}"),
        }
    }

    fn named(name: &str, version: u8) -> Option<Self> {
        let of_enumerations = if version == 2 { Self::Int32 } else { Self::Int64 };
        Self::ALL
            .into_iter()
            .find(|own| own.name(version) == name)
            .or((name == "Enumeration").then_some(of_enumerations))
    }

    pub fn is_real(self) -> bool {
        matches!(self, Self::Float64 | Self::Float32)
    }
}

/// One number or text. An array is listed element by element, from `name[1]`.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Variable {
    pub name: String,
    pub causality: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub start: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub unit: String,
    pub description: String,
    /// Whether an episode may start with another value.
    #[serde(rename = "settable")]
    pub is_settable: bool,
    /// Whether it may be set between steps.
    #[serde(skip)]
    pub is_drivable: bool,
    #[serde(skip)]
    pub start_text: String,
    #[serde(skip)]
    pub reference: u32,
    /// Its place in its array, and that array's length.
    #[serde(skip)]
    pub element: (usize, usize),
}

#[derive(Debug)]
pub(super) struct Model {
    pub version: u8,
    pub name: String,
    /// The binary's name.
    pub identifier: String,
    pub token: String,
    pub is_solitary: bool,
    pub start_time: f64,
    pub stop_time: Option<f64>,
    pub step_size: Option<f64>,
    pub variables: Vec<Variable>,
}

fn number(text: &str) -> Option<f64> {
    match text.trim() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        other => other.parse().ok().filter(|value: &f64| value.is_finite()),
    }
}

impl Model {
    pub fn parse(text: &str) -> Result<Self, String> {
        let root = Element::parse(text)
            .map_err(|problem| format!("its modelDescription.xml cannot be read ({problem}); export it again"))?;
        let version = match root.get("fmiVersion").unwrap_or("none") {
            given if given.starts_with("2.") => 2,
            given if given.starts_with("3.") => 3,
            given => return Err(format!("its FMI version is {given}; export it for FMI 2 or 3")),
        };
        let interface = root
            .child("CoSimulation")
            .ok_or("it is not for co-simulation, and so brings no solver; export it as a co-simulation FMU")?;
        let identifier = interface.get("modelIdentifier").unwrap_or_default();
        if identifier.is_empty() || identifier.contains(['/', '\\', ':']) {
            return Err(format!("its modelIdentifier, `{identifier}`, names no binary; export it again"));
        }
        let time = |key| root.child("DefaultExperiment")?.get(key).and_then(number);
        Ok(Self {
            version,
            name: root.get("modelName").unwrap_or(identifier).into(),
            identifier: identifier.into(),
            token: root.get(if version == 2 { "guid" } else { "instantiationToken" }).unwrap_or_default().into(),
            is_solitary: interface.get("canBeInstantiatedOnlyOncePerProcess").and_then(number) == Some(1.0),
            start_time: time("startTime").unwrap_or(0.0),
            stop_time: time("stopTime"),
            step_size: time("stepSize").filter(|&size| size > 0.0),
            variables: variables(&root, version)?,
        })
    }
}

/// Where the attributes of a variable's or a declared type's value are: FMI 2 has them in a child.
fn typed(element: &Element, version: u8) -> &Element {
    element.children.first().filter(|_| version == 2).unwrap_or(element)
}

fn variables(root: &Element, version: u8) -> Result<Vec<Variable>, String> {
    let declared: HashMap<_, _> =
        root.under("TypeDefinitions").iter().map(|own| (own.get("name"), typed(own, version))).collect();
    let listed = root.under("ModelVariables");
    let starts: HashMap<_, _> = listed.iter().map(|own| (own.get("valueReference"), own.get("start"))).collect();
    let mut variables = Vec::new();
    for element in listed {
        let value = typed(element, version);
        // Clocks and binary data are of no use to a policy.
        let Some(kind) = Type::named(&value.name, version) else { continue };
        let name = element.get("name").unwrap_or_default();
        let inherited = |key| value.get(key).or_else(|| declared.get(&value.get("declaredType"))?.get(key));
        let reference = element.get("valueReference").and_then(|text| text.trim().parse().ok());
        let reference =
            reference.ok_or_else(|| format!("its variable `{name}` has no value reference; export it again"))?;
        let sizes = element.children.iter().filter(|own| own.name == "Dimension").map(|dimension| {
            let size = dimension.get("start").or_else(|| *starts.get(&dimension.get("valueReference"))?);
            size.and_then(number).unwrap_or(0.0) as usize
        });
        let sizes: Vec<usize> = sizes.collect();
        let len = sizes.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        if len > MAX_VARIABLES - variables.len() {
            return Err(format!("it has over {MAX_VARIABLES} variables; leave the internal ones out of the export"));
        }
        let start = value.get("start").or_else(|| element.child("Start")?.get("value"));
        let numbers: Vec<_> = start.unwrap_or_default().split_whitespace().map(number).collect();
        let (causality, variability) = (element.get("causality").unwrap_or("local"), element.get("variability"));
        let is_fixed = variability == Some("constant") || causality == "structuralParameter";
        let is_text = kind == Type::String;
        variables.extend((0..len).map(|index| Variable {
            name: if sizes.is_empty() { name.into() } else { format!("{name}[{}]", index + 1) },
            causality: causality.into(),
            kind,
            start: numbers.get(index).or(numbers.first()).copied().flatten().filter(|_| !is_text),
            min: inherited("min").and_then(number),
            max: inherited("max").and_then(number),
            unit: inherited("unit").unwrap_or_default().into(),
            description: element.get("description").unwrap_or_default().chars().take(200).collect(),
            is_settable: start.is_some() && !is_fixed && (!is_text || len == 1),
            is_drivable: !is_text
                && (causality == "input" || causality == "parameter" && variability == Some("tunable")),
            start_text: start.filter(|_| is_text).unwrap_or_default().into(),
            reference,
            element: (index, len),
        }));
    }
    Ok(variables)
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    pub const TWO: &str = r#"<?xml version="1.0"?><fmiModelDescription fmiVersion="2.0" modelName="m" guid="{1}">
        <CoSimulation modelIdentifier="m" canBeInstantiatedOnlyOncePerProcess="true"/>
        <TypeDefinitions><SimpleType name="Share"><Real min="0" max="1" unit="1"/></SimpleType></TypeDefinitions>
        <DefaultExperiment stopTime="4" stepSize="0.5"/>
        <ModelVariables>
        <ScalarVariable name="valve" valueReference="0" causality="input"><Real declaredType="Share" start="0"/></ScalarVariable>
        <ScalarVariable name="tank.level" valueReference="1" causality="output" description="a &lt; &quot;b&quot;&#10;c"><Real start="2"/></ScalarVariable>
        <ScalarVariable name="der(h)" valueReference="2"><Real/></ScalarVariable>
        <ScalarVariable name="on" valueReference="0" causality="input"><Boolean start="true"/></ScalarVariable>
        <ScalarVariable name="g" valueReference="3" variability="constant"><Real start="9.81"/></ScalarVariable>
        </ModelVariables></fmiModelDescription>"#;
    pub const THREE: &str = r#"<fmiModelDescription fmiVersion="3.0" instantiationToken="t">
        <CoSimulation modelIdentifier="m"/><ModelVariables>
        <UInt64 name="n" valueReference="1" causality="structuralParameter" start="3"/>
        <Float32 name="u" valueReference="2" causality="input" start="4 5 6"><Dimension valueReference="1"/></Float32>
        <Clock name="tick" valueReference="3"/>
        <String name="file" valueReference="4" causality="parameter"><Start value="a b"/></String>
        </ModelVariables></fmiModelDescription>"#;

    #[test]
    fn version_2_gives_its_types_starts_and_inherited_bounds() {
        let model = Model::parse(TWO).unwrap();
        assert_eq!(
            (model.version, model.is_solitary, model.step_size, model.stop_time),
            (2, true, Some(0.5), Some(4.0))
        );
        let [valve, level, rate, on, constant] = &model.variables[..] else { panic!() };
        assert_eq!((valve.min, valve.max, valve.is_drivable), (Some(0.0), Some(1.0), true));
        assert_eq!((level.description.as_str(), level.is_settable, level.is_drivable), ("a < \"b\"\nc", true, false));
        assert_eq!((on.kind, on.start), (Type::Boolean, Some(1.0)));
        assert!(!rate.is_settable && !constant.is_settable);
    }

    #[test]
    fn version_3_lists_an_array_by_its_elements() {
        let variables = Model::parse(THREE).unwrap().variables;
        let seen: Vec<_> = variables.iter().map(|own| (own.name.as_str(), own.start, own.is_settable)).collect();
        let elements = [("u[1]", Some(4.0), true), ("u[2]", Some(5.0), true), ("u[3]", Some(6.0), true)];
        assert_eq!(seen, [&[("n", Some(3.0), false)], &elements[..], &[("file", None, true)]].concat());
        assert_eq!(variables[4].start_text, "a b");
    }

    #[test]
    fn what_cannot_run_is_refused_with_its_cause() {
        for (text, cause) in [
            (TWO.replace("\"2.0\"", "\"1.0\""), "version is 1.0"),
            (TWO.replace("CoSimulation", "ModelExchange"), "co-simulation"),
            (TWO.replace("modelIdentifier=\"m\"", "modelIdentifier=\"../m\""), "names no binary"),
            (THREE.replace("start=\"3\"", "start=\"1e18\""), "over 1000000 variables"),
            ("<a>".repeat(100_000), "nests over 64"),
            (TWO[..300].into(), "cannot be read"),
        ] {
            let problem = Model::parse(&text).unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(300) })]
        #[test]
        fn a_damaged_description_is_refused_or_keeps_whole_arrays(start in 0..THREE.len(), len in 0..30usize, junk in "[<>/\"= a-z0-9&;]{0,6}") {
            let text = format!("{}{junk}{}", &THREE[..start], &THREE[(start + len).min(THREE.len())..]);
            let variables = Model::parse(&text).map(|model| model.variables).unwrap_or_default();
            for (place, Variable { element: (index, len), .. }) in variables.iter().enumerate() {
                prop_assert!(*index <= place && place - index + len <= variables.len());
            }
        }
    }
}
