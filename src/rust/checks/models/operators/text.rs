//! Operators on strings. Answers are worked from the specification, and from RE2's syntax.

use crate::sketch::*;

fn words(texts: &[&str]) -> Tensor {
    Tensor::from_strings(&[texts.len()], texts.iter().map(|&text| text.into()).collect())
}

fn table(rows: usize, texts: &[&str]) -> Tensor {
    Tensor::from_strings(&[rows, texts.len() / rows], words(texts).strings().to_vec())
}

#[test]
fn concat_broadcasts() {
    Sketch::single("StringConcat", 20, &[], &[table(2, &["a", "é"]), words(&["", "x"])])
        .expect(&[table(2, &["a", "ax", "é", "éx"])]);
    Sketch::single("StringConcat", 20, &[], &[ints(&[1]), ints(&[1])])
        .expect_error(ErrorKind::Model, "not strings");
}

#[test]
fn split_pads_and_counts() {
    let cases = [
        ("", -1, &["a", "b", "c", "d,,e", "", ""][..], [3, 1]),
        ("", 1, &["a", "b c", "d,,e", ""], [2, 1]),
        (",", -1, &[" a  b c", "", "", "d", "", "e"], [1, 3]),
        (",", 1, &[" a  b c", "", "d", ",e"], [1, 2]),
    ];
    for (delimiter, cuts, parts, counts) in cases {
        let attributes = [("delimiter", Attr::Text(delimiter)), ("maxsplit", Attr::Int(cuts))];
        Sketch::new(20)
            .input("x", words(&[" a  b c", "d,,e"]))
            .node("StringSplit", &["x"], &["parts", "counts"], &attributes)
            .output("parts")
            .output("counts")
            .expect(&[table(2, parts), ints(&counts)]);
    }
}

#[test]
fn the_normalizer_drops_stop_words_and_leaves_one_string() {
    let attributes = [("stopwords", Attr::Texts(&["Über"])), ("case_change_action", Attr::Text("UPPER"))];
    for (x, y) in [(words(&["über", "grüßen"]), words(&["GRÜßEN"])), (table(1, &["ÜBER"]), table(1, &[""]))]
    {
        Sketch::single("StringNormalizer", 10, &attributes, &[x]).expect(&[y]);
    }
}

#[test]
fn patterns_are_those_of_re2() {
    let matching = |pattern| {
        Sketch::single(
            "RegexFullMatch",
            20,
            &[("pattern", Attr::Text(pattern))],
            &[words(&["ab", "é1", "[&]"])],
        )
    };
    let cases = [
        ("a|ab", [1, 0, 0]),
        (r"\w+", [1, 0, 0]),
        (r"\pL\d", [0, 1, 0]),
        ("[][&&]+", [0, 0, 1]),
        (r"\Q[&\E.", [0, 0, 1]),
    ];
    for (pattern, expected) in cases {
        matching(pattern).expect(&[tensor(DType::Bool, &[3], expected)]);
    }
    matching("a)(b").expect_error(ErrorKind::Model, "is not valid");
}

#[test]
fn ngrams_are_counted_across_skips_and_weighted() {
    // The pool is `a`, `b`, `a b` and `a a`.
    for (mode, expected) in [("TF", [1, 2, 2, 2]), ("IDF", [4, 3, 2, 1]), ("TFIDF", [4, 6, 4, 2])] {
        let attributes = [
            ("mode", Attr::Text(mode)),
            ("pool_strings", Attr::Texts(&["a", "b", "a", "b", "a", "a"])),
            ("ngram_counts", Attr::Ints(&[0, 2])),
            ("ngram_indexes", Attr::Ints(&[3, 2, 1, 0])),
            ("weights", Attr::Floats(&[1.0, 2.0, 3.0, 4.0])),
            ("min_gram_length", Attr::Int(1)),
            ("max_gram_length", Attr::Int(2)),
            ("max_skip_count", Attr::Int(1)),
        ];
        Sketch::single("TfIdfVectorizer", 9, &attributes, &[words(&["a", "b", "a", "?", "b"])])
            .expect(&[floats(&[4], expected)]);
    }
}
