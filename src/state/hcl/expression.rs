//! Evaluates expressions. hcl-rs has an evaluator, but it lacks `try`, `can` and automatic conversions.

use hcl::expr::{
    BinaryOperator, Expression, ForExpr, FuncCall, ObjectKey, Operation, TraversalOperator, UnaryOperator,
};
use hcl::template::{Directive, Element, Strip, Template};

use super::types::{boolean, count, from_number, is_number_or_boolean, list, number, sorted_entries, string, unified};
use super::{Definitions, functions};
use crate::diagnostic::{Diagnostic, Result, limits};
use crate::value::{Map, Value};

#[derive(Clone)]
pub(super) struct Scope<'a> {
    definitions: &'a Definitions,
    file: usize,
    /// Loop variables, innermost last.
    variables: Vec<(String, Value)>,
}

impl<'a> Scope<'a> {
    pub fn new(definitions: &'a Definitions, file: usize) -> Self {
        Self { definitions, file, variables: Vec::new() }
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Value> {
        self.definitions.count_step()?;
        Ok(match expression {
            Expression::Null => Value::default(),
            Expression::Bool(flag) => (*flag).into(),
            Expression::Number(number) => from_number(number.as_f64().unwrap_or_default()),
            Expression::String(text) => text.as_str().into(),
            Expression::Array(items) => self.each(items)?.into(),
            Expression::Object(entries) => {
                let entry = |(key, item)| Ok((self.key(key)?, self.evaluate(item)?));
                let entries = entries.iter().map(entry).collect::<Result<Vec<_>>>()?;
                entries.iter().map(|(key, item)| (key.as_str(), item.clone())).collect()
            }
            Expression::TemplateExpr(source) => {
                let template = Template::from_expr(source).map_err(|error| Diagnostic::new(error.to_string()))?;
                match template.elements() {
                    [Element::Interpolation(only)] => self.evaluate(&only.expr)?,
                    _ => self.text(&template, false, false)?.into(),
                }
            }
            Expression::Variable(name) if name.as_str() == "local" && self.variable(name).is_err() => {
                self.definitions.all_in(Some(self.file))?
            }
            Expression::Variable(name) => self.variable(name)?,
            Expression::Traversal(traversal) => self.traverse(&traversal.expr, &traversal.operators)?,
            Expression::FuncCall(call) => self.call(call)?,
            Expression::Parenthesis(inner) => self.evaluate(inner)?,
            Expression::Conditional(choice) => {
                let (yes, no) = (&choice.true_expr, &choice.false_expr);
                let (taken, other) = if boolean(&self.evaluate(&choice.cond_expr)?)? { (yes, no) } else { (no, yes) };
                let value = self.evaluate(taken)?;
                let mut may_become_text = false;
                value.for_each_scalar(&mut |scalar| may_become_text |= is_number_or_boolean(scalar));
                match may_become_text.then(|| self.evaluate(other)) {
                    Some(Ok(other)) => unified(&value, &[&other])?,
                    _ => value,
                }
            }
            Expression::Operation(operation) => self.operate(operation)?,
            Expression::ForExpr(comprehension) => self.comprehension(comprehension)?,
            _ => return Err(Diagnostic::new("this kind of expression is not supported")),
        })
    }

    fn each(&self, expressions: &[Expression]) -> Result<Vec<Value>> {
        expressions.iter().map(|expression| self.evaluate(expression)).collect()
    }

    fn key(&self, key: &ObjectKey) -> Result<String> {
        match key {
            ObjectKey::Expression(expression) => string(&self.evaluate(expression)?),
            name => Ok(name.to_string()),
        }
    }

    fn variable(&self, name: &str) -> Result<Value> {
        let found = self.variables.iter().rev().find(|(known, _)| known == name);
        found.map(|(_, value)| value.clone()).ok_or_else(|| {
            Diagnostic::new(format!("`{name}` is not defined"))
                .hint("a value is `hv.NAME`, and a local is `local.NAME`")
        })
    }

    fn traverse(&self, root: &Expression, steps: &[TraversalOperator]) -> Result<Value> {
        let scope = match root {
            Expression::Variable(name) if self.variable(name).is_ok() => None,
            Expression::Variable(name) if name.as_str() == "hv" => Some(None),
            Expression::Variable(name) if name.as_str() == "local" => Some(Some(self.file)),
            _ => None,
        };
        match (scope, steps) {
            (Some(scope), [first, rest @ ..]) => {
                self.follow(self.definitions.value(&(scope, string(&self.index(first)?)?))?, rest)
            }
            _ => self.follow(self.evaluate(root)?, steps),
        }
    }

    fn index(&self, step: &TraversalOperator) -> Result<Value> {
        match step {
            TraversalOperator::GetAttr(name) => Ok(name.as_str().into()),
            TraversalOperator::Index(expression) => self.evaluate(expression),
            TraversalOperator::LegacyIndex(index) => Ok(from_number(*index as f64)),
            _ => Err(Diagnostic::new("`*` cannot stand here")),
        }
    }

    fn follow(&self, value: Value, steps: &[TraversalOperator]) -> Result<Value> {
        let [step, rest @ ..] = steps else { return Ok(value) };
        let inside = match step {
            TraversalOperator::FullSplat => rest.len(),
            TraversalOperator::AttrSplat => {
                rest.iter().take_while(|s| matches!(s, TraversalOperator::GetAttr(_))).count()
            }
            _ => {
                let index = self.index(step)?;
                let found = match value.as_list() {
                    Some(items) => items.get(count(&index)?),
                    None => value.get(&string(&index)?),
                };
                let missing =
                    || Diagnostic::new(format!("{} has no `{}`", value.describe(), index.text().unwrap_or_default()));
                return self.follow(found.cloned().ok_or_else(missing)?, rest);
            }
        };
        let items = value.as_list().unwrap_or(if value.is_null() { &[] } else { std::slice::from_ref(&value) });
        let mapped = items.iter().map(|item| self.follow(item.clone(), &rest[..inside])).collect::<Result<Vec<_>>>()?;
        self.follow(mapped.into(), &rest[inside..])
    }

    fn call(&self, call: &FuncCall) -> Result<Value> {
        let name = call.name.to_string();
        let mut attempts = call.args.iter().map(|argument| self.evaluate(argument));
        match name.as_str() {
            "can" => Ok(attempts.all(|attempt| attempt.is_ok()).into()),
            "try" => {
                attempts.find(Result::is_ok).unwrap_or_else(|| Err(Diagnostic::new("no argument of `try` has a value")))
            }
            _ => {
                let mut arguments = self.each(&call.args)?;
                if let Some(last) = arguments.pop_if(|_| call.expand_final) {
                    arguments.extend_from_slice(list(&last)?);
                }
                functions::call(&name, &arguments).map_err(|error| error.context(format_args!("`{name}`")))
            }
        }
    }

    fn operate(&self, operation: &Operation) -> Result<Value> {
        use BinaryOperator::{And, Div, Eq, Greater, GreaterEq, Less, LessEq, Minus, Mod, Mul, NotEq, Or, Plus};
        let binary = match operation {
            Operation::Binary(binary) => binary,
            Operation::Unary(unary) => {
                let operand = self.evaluate(&unary.expr)?;
                let is_not = unary.operator == UnaryOperator::Not;
                return Ok(if is_not { (!boolean(&operand)?).into() } else { from_number(0.0 - number(&operand)?) });
            }
        };
        let (left, right) = (self.evaluate(&binary.lhs_expr)?, || self.evaluate(&binary.rhs_expr));
        let numbers = || Ok::<_, Diagnostic>((number(&left)?, number(&right()?)?));
        Ok(match binary.operator {
            Eq => (left == right()?).into(),
            NotEq => (left != right()?).into(),
            And => (boolean(&left)? && boolean(&right()?)?).into(),
            Or => (boolean(&left)? || boolean(&right()?)?).into(),
            Less => numbers().map(|(a, b)| a < b)?.into(),
            LessEq => numbers().map(|(a, b)| a <= b)?.into(),
            Greater => numbers().map(|(a, b)| a > b)?.into(),
            GreaterEq => numbers().map(|(a, b)| a >= b)?.into(),
            Plus => numbers().map(|(a, b)| decimal(a + b))?,
            Minus => numbers().map(|(a, b)| decimal(a - b))?,
            Mul => numbers().map(|(a, b)| decimal(a * b))?,
            Div | Mod if numbers()?.1 == 0.0 => return Err(Diagnostic::new("division by zero")),
            Div => numbers().map(|(a, b)| from_number(a / b))?,
            Mod => numbers().map(|(a, b)| decimal(a % b))?,
        })
    }

    /// A scope for each element of a collection.
    fn rounds(&self, key: Option<&hcl::Identifier>, value: &str, collection: &Expression) -> Result<Vec<Self>> {
        let collection = self.evaluate(collection)?;
        let pairs: Vec<(Value, &Value)> = match collection.as_list() {
            Some(items) => items.iter().enumerate().map(|(index, item)| (from_number(index as f64), item)).collect(),
            None => sorted_entries(&collection)?.into_iter().map(|(key, item)| (key.into(), item)).collect(),
        };
        let round = |(index, item): (Value, &Value)| {
            let mut scope = self.clone();
            scope.variables.extend(key.map(|name| (name.to_string(), index)));
            scope.variables.push((value.to_owned(), item.clone()));
            scope
        };
        Ok(pairs.into_iter().map(round).collect())
    }

    fn comprehension(&self, each: &ForExpr) -> Result<Value> {
        let (mut items, mut entries) = (Vec::new(), Map::new());
        for scope in self.rounds(each.key_var.as_ref(), &each.value_var, &each.collection_expr)? {
            if !each.cond_expr.as_ref().map_or(Ok(true), |condition| boolean(&scope.evaluate(condition)?))? {
                continue;
            }
            let mut value = scope.evaluate(&each.value_expr)?;
            let Some(key) = &each.key_expr else {
                items.push(value);
                continue;
            };
            let key = string(&scope.evaluate(key)?)?;
            match entries.get(key.as_str()) {
                earlier if each.grouping => value = [earlier.map_or(Ok(&[][..]), list)?, &[value]].concat().into(),
                Some(_) => {
                    return Err(Diagnostic::new(format!("`for` gives the key `{key}` twice")).hint("group with `...`"));
                }
                None => {}
            }
            entries.insert(key.as_str().into(), value);
        }
        Ok(if each.key_expr.is_some() { entries.into() } else { items.into() })
    }

    fn text(&self, template: &Template, trim_start: bool, trim_end: bool) -> Result<String> {
        let (elements, mut out) = (template.elements(), String::new());
        for (index, element) in elements.iter().enumerate() {
            match element {
                Element::Literal(literal) => {
                    let before = index.checked_sub(1).map_or(trim_start, |previous| strips(&elements[previous]).1);
                    let after = elements.get(index + 1).map_or(trim_end, |next| strips(next).0);
                    out.push_str(trimmed(literal, before, after));
                }
                Element::Interpolation(inner) => out += &string(&self.evaluate(&inner.expr)?)?,
                Element::Directive(directive) => out += &self.directive(directive)?,
            }
            if out.len() > limits::TEMPLATE_OUTPUT {
                return Err(Diagnostic::new(format!(
                    "this text passes the limit of {} bytes",
                    limits::TEMPLATE_OUTPUT
                )));
            }
        }
        Ok(out)
    }

    fn directive(&self, directive: &Directive) -> Result<String> {
        let between =
            |scope: &Self, body, open: Strip, close: Strip| scope.text(body, open.strip_end(), close.strip_start());
        match directive {
            Directive::If(choice) => match (boolean(&self.evaluate(&choice.cond_expr)?)?, &choice.false_template) {
                (true, None) => between(self, &choice.true_template, choice.if_strip, choice.endif_strip),
                (true, Some(_)) => between(self, &choice.true_template, choice.if_strip, choice.else_strip),
                (false, Some(body)) => between(self, body, choice.else_strip, choice.endif_strip),
                (false, None) => Ok(String::new()),
            },
            Directive::For(each) => {
                let rounds = self.rounds(each.key_var.as_ref(), &each.value_var, &each.collection_expr)?;
                rounds.iter().map(|scope| between(scope, &each.template, each.for_strip, each.endfor_strip)).collect()
            }
        }
    }
}

/// Whether an element strips the space before it and after it.
fn strips(element: &Element) -> (bool, bool) {
    let (open, close) = match element {
        Element::Literal(_) => (Strip::None, Strip::None),
        Element::Interpolation(inner) => (inner.strip, inner.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(choice) => (choice.if_strip, choice.endif_strip),
            Directive::For(each) => (each.for_strip, each.endfor_strip),
        },
    };
    (open.strip_start(), close.strip_end())
}

/// `~` strips within one line of a literal only.
fn trimmed(mut literal: &str, start: bool, end: bool) -> &str {
    if start {
        let line = literal.split_inclusive('\n').next().unwrap_or_default();
        literal = &literal[line.len() - line.trim_start().len()..];
    }
    if end {
        let line = literal.split_inclusive('\n').next_back().unwrap_or_default();
        literal = &literal[..literal.len() - (line.len() - line.trim_end().len())];
    }
    literal
}

/// HCL computes with 512 bits, so `0.1 + 0.2` is `0.3`.
fn decimal(result: f64) -> Value {
    from_number(if result.fract() == 0.0 { result } else { format!("{result:.14e}").parse().unwrap_or(result) })
}
