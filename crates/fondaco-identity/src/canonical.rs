//! The one spelling of a JSON value that RFC 8785 allows.

use serde_json::Value;

/// The value's canonical form.
pub fn canonical(value: &Value) -> Vec<u8> {
    let mut out = Vec::with_capacity(512);
    write(value, &mut out).expect("a Value has no key or number that JSON cannot");
    out
}

/// The library buffers each member once for every level above it, which is too slow for whole messages.
fn write(value: &Value, out: &mut Vec<u8>) -> serde_json::Result<()> {
    match value {
        Value::Object(members) => {
            let mut members = Vec::from_iter(members);
            members.sort_by(|one, other| one.0.encode_utf16().cmp(other.0.encode_utf16()));
            write_list(out, *b"{}", members, |out, (name, value)| {
                serde_json::to_writer(&mut *out, name)?;
                out.push(b':');
                write(value, out)
            })
        }
        Value::Array(items) => write_list(out, *b"[]", items, |out, item| write(item, out)),
        Value::Number(number) => serde_json_canonicalizer::to_writer(number, out),
        other => serde_json::to_writer(out, other),
    }
}

fn write_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    write_item: impl Fn(&mut Vec<u8>, T) -> serde_json::Result<()>,
) -> serde_json::Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_item(out, item)?;
    }
    out.push(close);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn it_is_what_the_library_writes() {
        let value = json!({
            "\u{1f600}": [1e21, 1.0, -0.0, 1e-7, u64::MAX, 4.5, [], {}], "\u{fb33}": null, "": {"b": true, "a\n": "\u{1f}\u{7f}\"/é\u{2028}"},
            "10": 1, "1": 2,
        });
        assert_eq!(super::canonical(&value), serde_json_canonicalizer::to_vec(&value).unwrap());
    }
}
