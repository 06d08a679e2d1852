//! The table in `docs/operators.md` is made from the engine's own.

use vulkonnx_engine::ops::{newest_opset, operators};

const MARK: &str = "<!-- The rest of this page is generated. -->\n";

#[test]
fn operator_table_is_current() {
    let mut rows: Vec<_> = operators().collect();
    rows.sort_by_key(|row| (row.domain, row.name));
    let mut table = String::new();
    for rows in rows.chunk_by(|a, b| a.domain == b.domain) {
        let domain = if rows[0].domain.is_empty() { "ai.onnx" } else { rows[0].domain };
        table += &format!("\n## {domain}\n\n| operator | opsets | with a GPU, runs on |\n|---|---|---|\n");
        for row in rows {
            let newest = newest_opset(row.domain);
            let opsets =
                if newest > row.since { format!("{} to {newest}", row.since) } else { newest.to_string() };
            table += &format!("| {} | {opsets} | {} |\n", row.name, if row.on_host { "host" } else { "GPU" });
        }
    }

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../docs/operators.md");
    let page = std::fs::read_to_string(path).unwrap();
    let current = format!("{}{MARK}{table}", page.split_once(MARK).unwrap().0);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, current).unwrap();
    }
    assert!(page == current, "run this test with UPDATE_DOCS=1");
}
