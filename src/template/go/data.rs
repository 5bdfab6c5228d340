//! The values that a template works on, with Go's types.

use std::any::Any;
use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::budget::{self, Charge};
use super::complex::Complex;
use super::{Args, Dict, Elements, List, MapType, Signature};
use crate::diagnostic::{Diagnostic, Result};
use crate::value::Value;

/// A value while a template runs. A clone shares it, so changes to a map show through every clone.
#[derive(Clone, Default)]
pub enum Data {
    #[default]
    Nil,
    Bool(bool),
    Int(i64, IntType),
    Uint(u64),
    Float(f64),
    Str(Bytes),
    List(Rc<List>),
    Map(Rc<Dict>),
    Struct(Rc<Struct>),
    Object(Rc<dyn Object>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntType {
    Int,
    Int64,
    Byte,
    Duration,
    Month,
    Weekday,
}

pub struct Struct {
    pub type_name: &'static str,
    pub fields: Vec<(&'static str, Data)>,
}

/// A Go value that templates know by its methods.
pub trait Object: Any {
    fn type_name(&self) -> &'static str;
    /// What `%v` prints.
    fn display(&self) -> String;
    /// What JSON and YAML hold.
    fn encoded(&self) -> Value;
    fn methods(&self) -> &'static [(&'static str, Signature)];
    fn call(&self, method: &str, args: &Args) -> Result<Data>;

    fn field(&self, _name: &str) -> Option<Data> {
        None
    }

    /// The struct that is printed in its place, if it has no `String` method.
    fn plain(&self) -> Result<Option<Data>> {
        Ok(None)
    }

    /// The struct that JSON holds in its place, if that is no text.
    fn json(&self) -> Result<Option<Data>> {
        Ok(None)
    }
}

/// A Go string, which need not be UTF-8.
#[derive(Clone, Default)]
pub struct Bytes {
    bytes: Arc<[u8]>,
    _charge: Option<Rc<Charge>>,
}

impl Data {
    pub fn nil() -> Self {
        Self::Nil
    }

    pub fn string(text: &str) -> Self {
        text.into()
    }

    pub fn int(number: i64) -> Self {
        Self::Int(number, IntType::Int)
    }

    pub fn int64(number: i64) -> Self {
        Self::Int(number, IntType::Int64)
    }

    /// A Go struct.
    pub fn object(type_name: &'static str, fields: Vec<(&'static str, Data)>) -> Self {
        Self::Struct(Rc::new(Struct { type_name, fields }))
    }

    /// A `map[string]string`.
    pub fn string_map<K: AsRef<[u8]>, V: AsRef<[u8]>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let map = Dict::of_strings();
        pairs.into_iter().for_each(|(key, value)| map.insert(key.as_ref().into(), value.as_ref().into()));
        map.into()
    }

    /// A `map[string]interface {}`.
    pub fn map(entries: Vec<(&str, Data)>) -> Self {
        Dict::from_iter(entries).into()
    }

    /// A pointer to this map, which differs from it only in its type.
    pub fn pointer(&self) -> Self {
        self.as_dict().map_or_else(|| self.clone(), |map| map.viewed_as(&MapType::POINTER).into())
    }

    /// A Go `error`.
    pub fn error(text: &str) -> Self {
        Self::Object(Rc::new(GoError(text.to_owned())))
    }

    /// What Go's `%v` prints.
    pub fn printed(&self) -> Result<Vec<u8>> {
        super::fmt::sprint(std::slice::from_ref(self))
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    pub fn as_bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Str(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The map, if this is a `map[string]interface {}`.
    pub fn as_dict(&self) -> Option<&Rc<Dict>> {
        match self {
            Self::Map(map) if map.map_type().elements == Elements::Any => Some(map),
            _ => None,
        }
    }

    pub fn downcast<T: Object>(&self) -> Option<&T> {
        match self {
            Self::Object(object) => (&**object as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// A field of a struct.
    pub fn field(&self, name: &str) -> Option<&Data> {
        match self {
            Self::Struct(value) => value.fields.iter().find(|field| field.0 == name).map(|field| &field.1),
            _ => None,
        }
    }

    pub(super) fn methods(&self) -> &'static [(&'static str, Signature)] {
        match self {
            Self::Object(object) => object.methods(),
            Self::Map(map) => map.map_type().methods,
            Self::List(list) => list.as_named().map_or(&[], |named| named.methods()),
            Self::Int(_, int_type) => super::time::integer_methods(*int_type),
            _ => &[],
        }
    }

    pub(super) fn call_method(&self, name: &str, args: &Args) -> Result<Data> {
        match self {
            Self::Object(object) => object.call(name, args),
            Self::Map(map) => (map.map_type().call)(map, name, args),
            Self::List(list) => list.as_named().map_or(Ok(Self::Nil), |named| named.call(name, args)),
            Self::Int(number, int_type) => Ok(super::time::call_integer_method(*number, *int_type, name)),
            _ => Ok(Self::Nil),
        }
    }

    /// Whether `if` takes its first branch.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number, _) => *number != 0,
            Self::Uint(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(bytes) => !bytes.is_empty(),
            Self::List(list) => !list.is_empty(),
            Self::Map(map) => !map.is_empty(),
            Self::Object(object) => {
                (&**object as &dyn Any).downcast_ref::<Complex>().is_none_or(|number| !number.is_zero())
            }
            Self::Struct(_) => true,
        }
    }

    /// What `%T` prints.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Int(_, IntType::Duration) => "time.Duration",
            Self::Int(_, IntType::Month) => "time.Month",
            Self::Int(_, IntType::Weekday) => "time.Weekday",
            Self::List(list) => list.type_name(),
            Self::Map(map) => map.map_type().name,
            Self::Struct(value) => value.type_name,
            Self::Object(object) => object.type_name(),
            _ => self.kind(),
        }
    }

    /// The name of its `reflect.Kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_, IntType::Int | IntType::Month | IntType::Weekday) => "int",
            Self::Int(_, IntType::Int64 | IntType::Duration) => "int64",
            Self::Int(_, IntType::Byte) => "uint8",
            Self::Uint(_) => "uint64",
            Self::Float(_) => "float64",
            Self::Str(_) => "string",
            Self::List(_) => "slice",
            Self::Map(_) | Self::Struct(_) | Self::Object(_) if self.type_name().starts_with('*') => "ptr",
            Self::Map(_) => "map",
            Self::Object(object) if object.type_name() == Complex::TYPE => Complex::TYPE,
            Self::Struct(_) | Self::Object(_) => "struct",
        }
    }

    /// `reflect.DeepEqual`, for values that have passed [`Data::check_bounded`].
    pub fn deep_equal(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nil, Self::Nil) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a, a_type), Self::Int(b, b_type)) => a == b && a_type == b_type,
            (Self::Uint(a), Self::Uint(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => a == b,
            _ if self.type_name() != other.type_name() => false,
            (Self::List(a), Self::List(b)) if a.as_bytes().is_some() && b.as_bytes().is_some() => {
                a.as_bytes() == b.as_bytes()
            }
            (Self::List(a), Self::List(b)) => {
                a.is_nil() == b.is_nil()
                    && a.len() == b.len()
                    && a.items().iter().zip(b.items()).all(|(a, b)| a.deep_equal(b))
            }
            (Self::Map(a), Self::Map(b)) => {
                a.len() == b.len() && a.entries().iter().all(|(key, a)| b.get(key).is_some_and(|b| a.deep_equal(&b)))
            }
            (Self::Struct(a), Self::Struct(b)) => a.fields.iter().zip(&b.fields).all(|(a, b)| a.1.deep_equal(&b.1)),
            (Self::Object(a), Self::Object(b)) => a.display() == b.display(),
            _ => false,
        }
    }
}

struct GoError(String);

impl Object for GoError {
    fn type_name(&self) -> &'static str {
        "*errors.errorString"
    }

    fn display(&self) -> String {
        self.0.clone()
    }

    fn encoded(&self) -> Value {
        Value::empty_map()
    }

    fn methods(&self) -> &'static [(&'static str, Signature)] {
        &[("Error", Signature(""))]
    }

    fn call(&self, method: &str, _: &Args) -> Result<Data> {
        match method {
            "Error" => Ok(self.0.as_str().into()),
            _ => Err(Diagnostic::new(format!("an error has no method `{method}`"))),
        }
    }
}

impl Bytes {
    /// Shares text that someone else keeps alive, so it is not charged.
    pub fn shared(bytes: Arc<[u8]>) -> Self {
        Self { bytes, _charge: None }
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Bytes {}

impl PartialOrd for Bytes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Bytes {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes.cmp(&other.bytes)
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        // Short strings are paid for by the slot that holds them.
        let charge = (bytes.len() > 32).then(|| Rc::new(Charge::new(bytes.len() + 48)));
        budget::spend(1);
        Self { bytes: bytes.into(), _charge: charge }
    }
}

impl From<&str> for Bytes {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

macro_rules! data_from {
    ($($name:ident: $type:ty => $data:expr),* $(,)?) => {$(
        impl From<$type> for Data {
            fn from($name: $type) -> Self {
                $data
            }
        }
    )*};
}

data_from! {
    flag: bool => Data::Bool(flag),
    number: f64 => Data::Float(number),
    bytes: Bytes => Data::Str(bytes),
    bytes: &[u8] => Data::Str(bytes.into()),
    bytes: Vec<u8> => bytes.as_slice().into(),
    text: &str => text.as_bytes().into(),
    text: String => text.as_bytes().into(),
    items: Vec<Data> => List::new(List::ANY, items).into(),
    list: List => Data::List(Rc::new(list)),
    map: Dict => Data::Map(Rc::new(map)),
}
