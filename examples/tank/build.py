"""Compiles tank.c and packs it as an FMU: python build.py [--fmi 2] [--out tank.fmu]"""

import argparse
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).parent
STATE = {"causality": "output", "initial": "exact"}
PARAMETER = {"causality": "parameter", "variability": "fixed"}
# In the order of their value references: what each is, and then what its value is like.
VARIABLES: list[tuple[str, dict[str, str], dict[str, str]]] = [
    ("time", {"causality": "independent"}, {}),
    (
        "valve",
        {"causality": "input", "description": "How far it is told to open"},
        {"start": "0", "min": "0", "max": "1"},
    ),
    (
        "draw",
        {"causality": "input", "description": "Taken by consumers, in m3/s"},
        {"start": "0", "min": "0", "max": "0.1"},
    ),
    ("level", {**STATE, "description": "In m"}, {"start": "1"}),
    ("inflow", {**STATE, "description": "In m3/s"}, {"start": "0"}),
    ("tank.area", {**PARAMETER, "description": "In m2"}, {"start": "1"}),
    ("tank.hole", {**PARAMETER, "description": "The outflow at a level of 1 m"}, {"start": "0.1"}),
    ("overflows", {"causality": "output", "variability": "discrete"}, {}),
]
# The standard wants every function to be there, also those that a model has no use for.
WHOLE = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
UNUSED = {
    2: """SetDebugLogging GetInteger GetString SetInteger SetBoolean SetString GetFMUstate SetFMUstate FreeFMUstate
        SerializedFMUstateSize SerializeFMUstate DeSerializeFMUstate GetDirectionalDerivative SetRealInputDerivatives
        GetRealOutputDerivatives CancelStep GetStatus GetRealStatus GetIntegerStatus GetBooleanStatus
        GetStringStatus""",
    3: " ".join(f"Get{kind} Set{kind}" for kind in [*WHOLE, "Float32", "String", "Binary", "Clock"])
    + """ SetBoolean SetDebugLogging InstantiateModelExchange InstantiateScheduledExecution EnterEventMode
        GetNumberOfVariableDependencies GetVariableDependencies GetFMUState SetFMUState FreeFMUState
        SerializedFMUStateSize SerializeFMUState DeserializeFMUState GetDirectionalDerivative GetAdjointDerivative
        EnterConfigurationMode ExitConfigurationMode GetIntervalDecimal GetIntervalFraction GetShiftDecimal
        GetShiftFraction SetIntervalDecimal SetIntervalFraction SetShiftDecimal SetShiftFraction EvaluateDiscreteStates
        UpdateDiscreteStates EnterContinuousTimeMode CompletedIntegratorStep SetTime SetContinuousStates
        GetContinuousStateDerivatives GetEventIndicators GetContinuousStates GetNominalsOfContinuousStates
        GetNumberOfEventIndicators GetNumberOfContinuousStates EnterStepMode GetOutputDerivatives
        ActivateModelPartition""",
}


def description(fmi: int) -> bytes:
    token = {"guid" if fmi == 2 else "instantiationToken": "{8c4e810f-3df3-4a00-8276-176fa3c9f000}"}
    root = ElementTree.Element("fmiModelDescription", {"fmiVersion": f"{fmi}.0", "modelName": "Tank", **token})
    add = ElementTree.SubElement
    add(root, "CoSimulation", modelIdentifier="tank", canHandleVariableCommunicationStepSize="true")
    add(root, "DefaultExperiment", stopTime="100", stepSize="0.5")
    variables, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    for reference, (name, about, value) in enumerate(VARIABLES):
        about = {"name": name, "valueReference": str(reference), **about}
        kind = "Boolean" if name == "overflows" else "Real" if fmi == 2 else "Float64"
        if fmi == 2:
            add(add(variables, "ScalarVariable", about), kind, value)
        else:
            add(variables, kind, about | value)
    outputs = [reference for reference, own in enumerate(VARIABLES) if own[1]["causality"] == "output"]
    # The last output alone is worked out at the start.
    for kind, references in {"Output": outputs, "InitialUnknown": outputs[-1:]}.items():
        parent = add(structure, f"{kind}s") if fmi == 2 else structure
        for reference in references:
            add(parent, "Unknown", index=str(reference + 1)) if fmi == 2 else add(
                parent, kind, valueReference=str(reference)
            )
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def build(out: Path, fmi: int) -> None:
    system, ending = ("darwin", "dylib") if sys.platform == "darwin" else ("linux", "so")
    machine = platform.machine().replace("arm64", "aarch64")
    folder = f"{system}64" if fmi == 2 and machine == "x86_64" else f"{machine}-{system}"
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as fmu:
        unused, binary = Path(scratch, "unused.c"), Path(scratch, f"tank.{ending}")
        unused.write_text("".join(f"int fmi{fmi}{name}(void) {{ return 3; }}\n" for name in UNUSED[fmi].split()))
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", f"-DFMI={fmi}", HERE / "tank.c", unused, "-o", binary, "-lm"], check=True
        )
        fmu.writestr("modelDescription.xml", description(fmi))
        fmu.write(binary, f"binaries/{folder}/{binary.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fmi", type=int, choices=(2, 3), default=3)
    parser.add_argument("--out", type=Path, default=HERE / "tank.fmu")
    options = parser.parse_args()
    build(options.out, options.fmi)
