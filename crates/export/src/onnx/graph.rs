//! The few ONNX messages that an export needs, and a builder for graphs of them. Field numbers are onnx.proto's.

use prost::Message;

const IR_VERSION: i64 = 8;
const OPSET: i64 = 17;

/// ONNX's element types.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Element {
    Float = 1,
    Int64 = 7,
    Bool = 9,
    Double = 11,
}

macro_rules! messages {
    ($($name:ident { $(#[$kind:meta] $field:ident: $ty:ty,)* })*) => {
        $(#[derive(Clone, PartialEq, Message)] struct $name { $(#[$kind] $field: $ty,)* })*
    };
}

messages! {
    ModelProto {
        #[prost(int64, tag = "1")] ir_version: i64,
        #[prost(string, tag = "2")] producer_name: String,
        #[prost(string, tag = "6")] doc_string: String,
        #[prost(message, required, tag = "7")] graph: GraphProto,
        #[prost(message, repeated, tag = "8")] opset_import: Vec<OperatorSet>,
    }
    OperatorSet {
        #[prost(int64, tag = "2")] version: i64,
    }
    GraphProto {
        #[prost(message, repeated, tag = "1")] node: Vec<Node>,
        #[prost(string, tag = "2")] name: String,
        #[prost(message, repeated, tag = "5")] initializer: Vec<Tensor>,
        #[prost(message, repeated, tag = "11")] input: Vec<ValueInfo>,
        #[prost(message, repeated, tag = "12")] output: Vec<ValueInfo>,
    }
    Node {
        #[prost(string, repeated, tag = "1")] input: Vec<String>,
        #[prost(string, repeated, tag = "2")] output: Vec<String>,
        #[prost(string, tag = "4")] op_type: String,
        #[prost(message, repeated, tag = "5")] attribute: Vec<Attribute>,
    }
    Attribute {
        #[prost(string, tag = "1")] name: String,
        #[prost(int64, optional, tag = "3")] value: Option<i64>,
        #[prost(int64, repeated, packed = "false", tag = "8")] values: Vec<i64>,
        #[prost(int32, tag = "20")] kind: i32,
    }
    Tensor {
        #[prost(int64, repeated, packed = "false", tag = "1")] dims: Vec<i64>,
        #[prost(int32, tag = "2")] data_type: i32,
        #[prost(string, tag = "8")] name: String,
        #[prost(bytes = "vec", tag = "9")] raw_data: Vec<u8>,
    }
    ValueInfo {
        #[prost(string, tag = "1")] name: String,
        #[prost(message, required, tag = "2")] kind: Type,
    }
    Type {
        #[prost(message, required, tag = "1")] tensor_type: TensorType,
    }
    TensorType {
        #[prost(int32, tag = "1")] elem_type: i32,
        #[prost(message, required, tag = "2")] shape: Shape,
    }
    Shape {
        #[prost(message, repeated, tag = "1")] dim: Vec<Dimension>,
    }
    Dimension {
        #[prost(int64, optional, tag = "1")] dim_value: Option<i64>,
        #[prost(string, optional, tag = "2")] dim_param: Option<String>,
    }
}

/// The first axis of every value that flows through it is the episode. Values are known by name.
#[derive(Default)]
pub(super) struct Graph(GraphProto);

fn matrix(name: &str, element: Element, rows: &str, columns: usize) -> ValueInfo {
    let dim = vec![
        Dimension { dim_value: None, dim_param: Some(rows.into()) },
        Dimension { dim_value: Some(columns as i64), dim_param: None },
    ];
    ValueInfo {
        name: name.into(),
        kind: Type { tensor_type: TensorType { elem_type: element as i32, shape: Shape { dim } } },
    }
}

impl Graph {
    pub fn input(&mut self, name: &str, element: Element, columns: usize) -> String {
        self.0.input.push(matrix(name, element, "batch", columns));
        name.into()
    }

    /// An input of floats that is zero unless the caller gives it.
    pub fn optional_input(&mut self, name: &str, columns: usize) -> String {
        self.0.input.push(matrix(name, Element::Float, "batch_or_1", columns));
        let raw_data = vec![0; 4 * columns];
        self.0.initializer.push(Tensor {
            dims: vec![1, columns as i64],
            data_type: Element::Float as i32,
            name: name.into(),
            raw_data,
        });
        name.into()
    }

    pub fn output(&mut self, name: &str, value: &str, element: Element, columns: usize) {
        self.cast(value, element);
        if let Some(node) = self.0.node.last_mut() {
            node.output = vec![name.into()];
        }
        self.0.output.push(matrix(name, element, "batch", columns));
    }

    fn constant(&mut self, element: Element, dims: &[usize], raw_data: Vec<u8>) -> String {
        let name = format!("constant_{}", self.0.initializer.len());
        let dims = dims.iter().map(|&side| side as i64).collect();
        self.0.initializer.push(Tensor { dims, data_type: element as i32, name: name.clone(), raw_data });
        name
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> String {
        self.constant(Element::Float, dims, values.iter().flat_map(|value| value.to_le_bytes()).collect())
    }

    pub fn doubles(&mut self, values: impl IntoIterator<Item = f64>) -> String {
        let bytes: Vec<u8> = values.into_iter().flat_map(f64::to_le_bytes).collect();
        self.constant(Element::Double, &[bytes.len() / 8], bytes)
    }

    pub fn flags(&mut self, values: impl IntoIterator<Item = bool>) -> String {
        let bytes: Vec<u8> = values.into_iter().map(u8::from).collect();
        self.constant(Element::Bool, &[bytes.len()], bytes)
    }

    pub fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, &[])
    }

    pub fn op_with(&mut self, op_type: &str, inputs: &[&str], attributes: &[(&str, i64)]) -> String {
        const INTEGER: i32 = 2;
        let name = format!("{}_{}", op_type.to_lowercase(), self.0.node.len());
        let attribute = attributes
            .iter()
            .map(|&(name, value)| Attribute { name: name.into(), value: Some(value), values: vec![], kind: INTEGER })
            .collect();
        let input = inputs.iter().map(|&input| input.into()).collect();
        self.0.node.push(Node { input, output: vec![name.clone()], op_type: op_type.into(), attribute });
        name
    }

    /// `value` combined with a constant for each column, or one for all.
    pub fn with(&mut self, op_type: &str, value: &str, constants: impl IntoIterator<Item = f64>) -> String {
        let constants = self.doubles(constants);
        self.op(op_type, &[value, &constants])
    }

    pub fn cast(&mut self, value: &str, element: Element) -> String {
        self.op_with("Cast", &[value], &[("to", element as i64)])
    }

    fn integers(&mut self, dims: &[usize], values: impl IntoIterator<Item = usize>) -> String {
        self.constant(Element::Int64, dims, values.into_iter().flat_map(|value| (value as i64).to_le_bytes()).collect())
    }

    pub fn columns(&mut self, value: &str, indices: impl IntoIterator<Item = usize>) -> String {
        let indices: Vec<usize> = indices.into_iter().collect();
        let indices = self.integers(&[indices.len()], indices);
        self.op_with("Gather", &[value, &indices], &[("axis", 1)])
    }

    /// For each episode, a matrix with a row for each origin, of the columns at these offsets from it.
    pub fn patches(&mut self, value: &str, origins: &[usize], taps: &[usize]) -> String {
        let indices = origins.iter().flat_map(|origin| taps.iter().map(move |tap| origin + tap));
        let indices = self.integers(&[origins.len(), taps.len()], indices);
        self.op_with("Gather", &[value, &indices], &[("axis", 1)])
    }

    pub fn sum_along(&mut self, value: &str, axis: usize) -> String {
        let axes = self.integers(&[1], [axis]);
        self.op_with("ReduceSum", &[value, &axes], &[("keepdims", 0)])
    }

    pub fn largest_along(&mut self, value: &str, axis: i64) -> String {
        const INTEGERS: i32 = 7;
        let largest = self.op_with("ReduceMax", &[value], &[("keepdims", 0)]);
        if let Some(node) = self.0.node.last_mut() {
            node.attribute.push(Attribute { name: "axes".into(), value: None, values: vec![axis], kind: INTEGERS });
        }
        largest
    }

    /// `value` combined with one float.
    pub fn with_float(&mut self, op_type: &str, value: &str, constant: f32) -> String {
        let constant = self.floats(&[], &[constant]);
        self.op(op_type, &[value, &constant])
    }

    pub fn side_by_side(&mut self, values: &[String]) -> String {
        self.op_with("Concat", &values.iter().map(String::as_str).collect::<Vec<_>>(), &[("axis", 1)])
    }

    pub fn encode(self, producer: &str, description: &str) -> Vec<u8> {
        let graph = GraphProto { name: "policy".into(), ..self.0 };
        let opset_import = vec![OperatorSet { version: OPSET }];
        ModelProto {
            ir_version: IR_VERSION,
            producer_name: producer.into(),
            doc_string: description.into(),
            graph,
            opset_import,
        }
        .encode_to_vec()
    }
}
