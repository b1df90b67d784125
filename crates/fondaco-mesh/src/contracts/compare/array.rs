//! Lists and tuples.

use serde_json::Value;

use super::{Keywords, flaw::Flaws, list, object::unknown, shape::Shape, walk::Walk};

impl<'a> Walk<'a> {
    pub(super) fn leading_items(&mut self, shape: &Shape<'a>, accepted: &'a [Value]) -> Flaws {
        let mut flaws = Flaws::NONE;
        for (index, accepted) in accepted.iter().enumerate().take(most_items(shape).unwrap_or(usize::MAX)) {
            flaws.add(self.fits(&item(shape, index), accepted).under(format_args!("[{index}]")));
        }
        flaws
    }

    pub(super) fn items(&mut self, shape: &Shape<'a>, receiver: &'a Keywords, asked: &'a Value) -> Flaws {
        let mut flaws = asked.as_array().map_or(Flaws::NONE, |tuple| self.leading_items(shape, tuple));
        let (covered, Some(accepted)) = layout(receiver) else { return flaws };
        // From here on, all of the sender's items are alike.
        let alike = shape.parts.iter().map(|part| layout(part).0.len()).fold(covered.len(), usize::max);
        for index in covered.len()..most_items(shape).unwrap_or(usize::MAX).min(alike + 1) {
            let found = self.fits(&item(shape, index), accepted);
            flaws.add(if index == alike { found.under("[]") } else { found.under(format_args!("[{index}]")) });
        }
        flaws
    }
}

pub(super) fn unique(shape: &Shape<'_>, asked: &Value) -> Flaws {
    let is_unique = shape.stated("uniqueItems").any(|it| *it == true) || most_items(shape).is_some_and(|it| it < 2);
    Flaws::unless(*asked == false || is_unique, "uniqueItems", asked)
}

pub(super) fn most_items(shape: &Shape<'_>) -> Option<usize> {
    let stated = shape.stated("maxItems").filter_map(|it| usize::try_from(it.as_u64()?).ok());
    let closed = shape.parts.iter().map(|part| layout(part)).filter(|(_, rest)| rest.is_some_and(|it| *it == false));
    let literal = shape.literal().and_then(Value::as_array).map(Vec::len);
    stated.chain(closed.map(|(leading, _)| leading.len())).chain(literal).min()
}

/// The schemas that hold for the item at `index`.
fn item<'a>(shape: &Shape<'a>, index: usize) -> Vec<&'a Value> {
    let known = shape.parts.iter().map(|part| layout(part)).filter_map(|(leading, rest)| leading.get(index).or(rest));
    known.chain(unknown(shape, "")).collect()
}

/// The schemas of the first items, and of the rest. Draft 7 writes a tuple as a list in `items`.
fn layout(keywords: &Keywords) -> (&[Value], Option<&Value>) {
    match keywords.get("items") {
        Some(Value::Array(tuple)) => (tuple, keywords.get("additionalItems")),
        rest => (list(keywords, "prefixItems"), rest),
    }
}
