//! Extreme messages that are made from the inboxes' own schemas, so that a new verb or field is covered by itself.

use fastrand::Rng;
use neap_messages::{inbox::Inbox, subject::Role};
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

/// Lists are long only near the top of a message, or it would pass the limit on its size.
const LONG_LIST: usize = 300;
const LONG_LIST_DEPTH: usize = 1;
const SETS_OF_INDICES: [&str; 6] =
    ["0", "", "4294967295", "0-1999999", "4292967296-4294967295", "7-4294967295:4194301"];

pub struct Route {
    pub verb: &'static str,
    pub sender: Role,
    schema: Value,
}

pub struct Generator {
    definitions: Map<String, Value>,
    random: Rng,
}

impl Generator {
    pub fn of<I: Inbox>(seed: u64) -> (Self, Vec<Route>) {
        let mut schemas = SchemaGenerator::default();
        let mut routes = Vec::new();
        for ((verb, senders), (schema, _)) in I::ROUTES.iter().zip(I::schemas(&mut schemas)) {
            routes.push(Route { verb, sender: senders[0], schema: schema.to_value() });
        }
        (Self { definitions: schemas.take_definitions(false), random: Rng::with_seed(seed) }, routes)
    }

    pub fn message(&mut self, route: &Route) -> Vec<u8> {
        self.value(&route.schema, 0).to_string().into_bytes()
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn value(&mut self, schema: &Value, depth: usize) -> Value {
        let mut value = self.of_own_type(schema, depth);
        let mut further = Vec::new();
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            further.push(self.definitions[name].clone());
        }
        if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
            further.push(self.pick(choices));
        }
        // A flattened or tagged type adds its fields to those that the schema has itself.
        for schema in further {
            match (&mut value, self.value(&schema, depth)) {
                (Value::Object(fields), Value::Object(more)) => fields.extend(more),
                (Value::Object(_), _) => {}
                (_, other) => value = other,
            }
        }
        value
    }

    fn of_own_type(&mut self, schema: &Value, depth: usize) -> Value {
        if let Some(constant) = schema.get("const") {
            return constant.clone();
        }
        if let Some(choices) = schema["enum"].as_array() {
            return self.pick(choices);
        }
        let kind = match &schema["type"] {
            Value::Array(kinds) => self.pick(kinds),
            kind => kind.clone(),
        };
        match kind.as_str() {
            Some("boolean") => self.random.bool().into(),
            Some("integer") => self.integer(schema),
            Some("number") => self.pick(&[0.0, 0.5, 1.0]).into(),
            Some("string") => self.text(schema).into(),
            Some("array") => self.list(schema, depth),
            Some("object") => self.object(schema, depth),
            _ => Value::Null,
        }
    }

    fn integer(&mut self, schema: &Value) -> Value {
        let least = schema["minimum"].as_i64().unwrap_or(i32::MIN.into());
        let most = match schema["format"].as_str() {
            Some("uint64" | "uint") => u64::MAX,
            Some("uint32") => u32::MAX.into(),
            _ => i32::MAX as u64,
        };
        self.pick(&[json!(least), json!(1), json!(2), json!(schema["maximum"].as_u64().unwrap_or(most))])
    }

    fn text(&mut self, schema: &Value) -> String {
        let description = schema["description"].as_str().unwrap_or_default();
        if description.starts_with("Task indices") {
            self.pick(&SETS_OF_INDICES).into()
        } else if description.starts_with("RFC 3339") {
            self.pick(&["1970-01-01T00:00:00Z", "9999-01-01T00:00:00Z"]).into()
        } else if schema["format"] == "uuid" || description.contains("UUID") {
            format!("{:032x}", self.random.u128(..))
        } else {
            // Most strings are names, and these are valid as any of them.
            self.pick(&["default".to_owned(), "node-1".to_owned(), "n".repeat(64)])
        }
    }

    fn list(&mut self, schema: &Value, depth: usize) -> Value {
        if let Some(parts) = schema["prefixItems"].as_array() {
            return parts.iter().map(|part| self.value(part, depth + 1)).collect();
        }
        let length = self.pick(&[0, 1, if depth <= LONG_LIST_DEPTH { LONG_LIST } else { 2 }]);
        // The items are all alike, since one that is refused would spoil the message.
        vec![self.value(&schema["items"], depth + 1); length].into()
    }

    fn object(&mut self, schema: &Value, depth: usize) -> Value {
        let mut fields = Map::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            if is_required || self.random.bool() {
                fields.insert(name.clone(), self.value(field, depth + 1));
            }
        }
        if let Some(entry) = schema.get("additionalProperties").filter(|entry| entry.is_object()) {
            for key in 0..self.pick(&[0, 1, 8]) {
                fields.insert(format!("k{key:063}"), self.value(entry, depth + 1));
            }
        }
        fields.into()
    }
}
