//! What is wrong or ambiguous is refused, with its cause and its line.

use crate::*;

#[track_caller]
fn assert_refused(outcome: Result<Store>, expected: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("accepted, in place of: {expected}")).to_string();
    assert!(error.contains(expected), "`{error}` lacks `{expected}`");
}

#[test]
fn faults_in_text() {
    let folder = Folder::new();
    let cases = [
        (
            "tra",
            "2 3\n0 1 1\n1 0 1\n",
            "line 1: the header promises 3 transitions, but the file ends at line 3 after 2",
        ),
        ("tra", "2 1\n0 1 1\n1 0 1\n", "more follow"),
        ("tra", "2 1\n\n0 2 1\n", "line 3: there is no state 2"),
        ("tra", "2 1\n1 1 -1\n", "line 2: the rate -1.0 is negative"),
        ("tra", "2 1\n0 1 nan\n", "line 2: expected a finite number"),
        ("tra", "2 2 2\n0 0 1 1\n", "choices"),
        ("tra", "1000000000000000000 1\n0 1 1\n", "more than any disk holds"),
        ("tra", "1000000000000 1\n0 1 1\n", "cannot be right"),
        ("tra", "ctmc\n0 1000000000000 1\n", "cannot be right"),
        ("aut", "des (0, 1, 2)\n(0, \"i\", 1)\n", "line 2: the label `i` has no rate"),
        ("aut", "des (2, 0, 2)\n", "line 1: there is no state 2"),
        ("drn", "@type: MDP\n", "line 1: expected the type CTMC"),
        ("drn", "@nr_states\n1\n@model\nstate 0 !2\naction 0\n0 : 1\n", "line 4: the exit rate is 2"),
        ("drn", "@nr_states\n2\n@model\nstate 0 !1\naction 0\n1 : 1\n", "promises 2 states"),
        ("csv", "Title\r\n\r\nfrom,to,rate\r\na,b,1\r\n\r\nb,a,-2\r\n", "line 6: the rate -2.0 is negative"),
        ("csv", "from,to,rate\n0,1,1\n\n1,0,-2", "line 4: the rate -2.0 is negative"),
        ("csv", "from,to,rate\n0,1,2\n1,0,0,5\n", "line 3: `5` lies beyond the last column"),
        ("csv", "from;to;rate\na;b;1,250\nb;a;2\n", "line 2: `1,250` is ambiguous"),
        ("csv", "from;to;rate\na;b;0,5\nb;a;1.250\n", "line 3: `1.250` is ambiguous"),
        ("csv", "from,to,rate\na,,1\n", "line 2: column 2 lacks"),
        ("csv", "0,1,2\n1,0,2\n2,1,0\n", "ambiguous"),
        ("csv", ",a,b\na,0,1\nc,1,0\n", "line 3: no column is headed \"c\""),
        ("csv", ",a,b,c\na,0,1,0\nb,1,0,1\n", "must be square"),
        ("csv", ",a,b\na,-1,1\nb,2,-2.5\n", "line 3: the diagonal does not fit: row \"b\""),
        ("csv", ",a,b\na,-1,1\nb,2,\n", "the diagonal does not fit"),
        ("mtx", "%%MatrixMarket matrix coordinate real general\n2 3 0\n", "line 2: the matrix must be square"),
        ("mtx", "%%MatrixMarket matrix coordinate complex general\n", "not `complex`"),
        ("mtx", "%%MatrixMarket matrix coordinate real general\n2 2 1\n0 1 1\n", "line 3: there is no state 0"),
        ("mtx", "%%MatrixMarket matrix array real general\n9999999999 9999999999\n0\n", "the file ends"),
        ("umb", "text", "UMB"),
    ];
    for (extension, text, cause) in cases {
        assert_refused(folder.read(&format!("c.{extension}"), text), cause);
    }
    assert_refused(folder.read("c.csv", b"from,to,rate\na,d\xe9faut,1\n"), "line 2: `d\u{fffd}faut` is not UTF-8");
}

#[test]
fn arrays_that_claim_too_much() {
    let folder = Folder::new();
    let arrays: [(_, _, &[f64]); 3] = [("row", "1,", &[0.]), ("col", "1,", &[1.]), ("data", "1,", &[1.])];
    assert_refused(folder.read("c.npz", zipped(&sparse("coo", 1e18, &arrays))), "cannot be right");
    assert_refused(folder.read("c.npz", zipped(&sparse("coo", 1., &arrays))), "only 1 states");
    assert_refused(folder.read("c.npy", npy("f8", "1000000000, 1000000000", &[0.])), "it has 1 values");
}

#[test]
fn files_that_unpack_without_end() {
    let folder = Folder { context: capped(64), ..Folder::new() };
    // Members of a gzip file follow each other, so this one unpacks to 256 MiB.
    let endless = |start: &[u8], filler: &[u8]| {
        [gzipped(start), gzipped(&filler.repeat((1 << 20) / filler.len())).repeat(256)].concat()
    };
    assert_refused(folder.read("c.tra.gz", endless(b"2 1\n", b"\n")), "unpacks");
    assert_refused(folder.read("c.tra.gz", endless(b"ctmc\n", b"0 1 1\n")), "unpacks");
    assert_refused(folder.read("c.tra.gz", endless(b"2 1\n", b"0")), "runs on");
    assert_refused(folder.read("c.csv.gz", endless(b",a,b\na,0,1\nb,1,0\n\n\n\n\"", b"a\n")), "never ends");
    let mut header = tar::Header::new_ustar();
    header.set_path("branch-to-target.bin").unwrap();
    header.set_size(4 << 30);
    header.set_cksum();
    assert_refused(folder.read("c.umb", endless(header.as_bytes(), b"\0")), "unpacks");
    assert_refused(folder.read("c.npz", zipped(&[("arr_0", vec![0; 64 << 20])])), "unpacks");
}
