//! Delimited files, as people save them.

use super::{Desk, gzip};
use crate::support::Sql;

const CLEAN: &str = "zip,city,price,day,n\n01234,Zürich,1.5,2024-01-31,7\n99501,\"a, \"\"b\"\"\",1200.25,2024-02-01,\n";
const TABLE: [&str; 3] = [
    "zip VARCHAR, city VARCHAR, price DOUBLE, day DATE, n BIGINT",
    "01234 Zürich 1.5 2024-01-31 7",
    "99501 a, \"b\" 1200.25 2024-02-01 NULL",
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn every_way_to_save_a_table_gives_the_same_one() {
    let desk = Desk::new().await;
    let parted = |delimiter| CLEAN.replace(',', delimiter).replace(&format!("a{delimiter} "), "a, ");
    let dated = |one, other| CLEAN.replace("2024-01-31", one).replace("2024-02-01", other);
    let texts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        parted("|"),
        parted("\t"),
        parted(" ; "),
        parted(";").replace('.', ","),
        parted(";").replace("1.5", "1,5").replace("1200.25", "1.200,25"),
        format!("sep=;\n{}", parted(";")),
        format!("Sales, by city\nExported 2024-03-01\n\n{CLEAN}"),
        format!("Sales,,,,\n,,,,\n{CLEAN}"),
        format!("Account,DE123,EUR,,\nOwner,Ann,Lee,,\n\n{CLEAN}"),
        format!("{}{}", "# Terms, \"and conditions\n#\n".repeat(20), CLEAN.replace("7\n", "7\n# moved\n")),
        CLEAN.replace("\"\"b\"\"", "\\\"b\\\""),
        CLEAN.replace("zip,city", " zip , city "),
        CLEAN.replace("1200.25", "\"1,200.25\""),
        CLEAN.replace("01,\n", "01,NA\n"),
        CLEAN.replace("01,\n", "01,#N/A\n"),
        dated("31/01/2024", "01/02/2024"),
        dated("1/31/2024", "2/1/2024"),
        dated("31.01.2024", "01.02.2024"),
        dated("2024/01/31", "2024/02/01"),
        dated("31-Jan-2024", "1-Feb-2024"),
        dated("\"January 31, 2024\"", "\"February 1, 2024\""),
    ];
    let encoded = [
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        gzip(CLEAN),
        zstd::encode_all(CLEAN.as_bytes(), 0).unwrap(),
    ];
    for bytes in texts.into_iter().map(String::into_bytes).chain(encoded) {
        assert_eq!(desk.table_of("t.csv", &bytes, &[]).await, TABLE, "{:?}", String::from_utf8_lossy(&bytes));
        assert_eq!(desk.lake.run(&format!("FROM read_csv('{}')", desk.path("t.csv"))).await, TABLE[1..]);
    }
}

#[tokio::test]
async fn a_column_gets_the_type_that_keeps_all_its_values() {
    let desk = Desk::new().await;
    for (values, expected) in [
        ("true|FALSE", "BOOLEAN|true|false"),
        ("1|NaN", "DOUBLE|1.0|NaN"),
        ("007|8", "VARCHAR|007|8"),
        ("+4915112345678|+12025550100", "VARCHAR|+4915112345678|+12025550100"),
        ("NA|US", "VARCHAR|NA|US"),
        ("1|12345678901234567890", "DECIMAL(38,0)|1|12345678901234567890"),
        ("0.1234567890123456789012", "DECIMAL(38,22)|0.1234567890123456789012"),
        ("2024-01-31|2024-01-31 10:00", "TIMESTAMP|2024-01-31T00:00:00|2024-01-31T10:00:00"),
        ("2024-01-31T10:00:00+02:00", "TIMESTAMP WITH TIME ZONE|2024-01-31T08:00:00Z"),
        ("99999999999999.99", "DECIMAL(38,2)|99999999999999.99"),
        ("10.357019999999999|1e-04", "DOUBLE|10.357019999999999|0.0001"),
        ("10E2|7e999", "VARCHAR|10E2|7e999"),
        ("\"1,234\"|1.234|\"1,234,567\"", "DOUBLE|1234.0|1.234|1234567.0"),
        ("2024-01-31|NaN", "DATE|2024-01-31|NULL"),
        ("1:30 PM", "TIME|13:30:00"),
        ("\"a\r\nb\"|\" c \"|\"\"", "VARCHAR|a\r\nb| c |(empty)"),
    ] {
        let table = desk.table_of("t.csv", format!("x\n{}\n", values.replace('|', "\n")), &[]).await;
        assert_eq!(table.join("|"), format!("x {expected}"));
    }
}

#[tokio::test]
async fn a_type_may_show_only_at_the_end() {
    let desk = Desk::new().await;
    let rows = format!("a,b,c\n{}2.5,x,2024-01-01\n", "1,1,\n".repeat(100_000));
    let notes = desk.import("t.csv", rows, &[]).await.unwrap().notes;
    assert_eq!(notes, [r#"column "b" is text, because line 100002 has "x""#]);
    assert_eq!(desk.lake.one("SELECT sum(a), max(b), year(max(c)) FROM t").await, "100002.5 x 2024");
}

#[tokio::test]
async fn what_is_ambiguous_is_refused_with_the_flag_that_settles_it() {
    let desk = Desk::new().await;
    for (text, naming, option, rows) in [
        ("a,d\nx,01/02/2024\n", "give --date-order dmy or --date-order mdy", ("date_order", "dmy"), "x 2024-02-01"),
        ("a;n\nx;1,234\n", "give --decimal '.' or --decimal ','", ("decimal", ","), "x 1.234"),
        ("x,1\ny,2\n", "give --no-header or --header", ("header", "false"), "x 1|y 2"),
        ("Ann,1985\nBob,1990\n", "give --no-header or --header", ("header", "false"), "Ann 1985|Bob 1990"),
        (
            "d\n8/24/68\n1/1/05\n",
            "line 2, column \"d\": \"8/24/68\" is ambiguous",
            ("first_year", "1930"),
            "1968-08-24|2005-01-01",
        ),
        ("town\nBern\nSalem,OR\nTroy,NY\n", "line 3 may be the header", ("skip", "0"), "Bern|Salem,OR|Troy,NY"),
        (
            "name,score,\nAda,absent,late\nBob,3,\n",
            "line 2 may be the header",
            ("skip", "0"),
            "Ada absent late|Bob 3 NULL",
        ),
        ("part, size\nbolt,M\nnut,8\n", "line 2 may be the header", ("skip", "0"), "bolt M|nut 8"),
        ("Airlines\ncode,name\nAA,American\n", "give --skip 1 if it is the header", ("skip", "1"), "AA American"),
        ("id,Sweet,,Sour,\nn,yes,no,yes,no\n1,2,3,4,5\n", "line 2 may be the header", ("skip", "1"), "1 2 3 4 5"),
        (
            "shop,n\na,1\nTotal,1\n",
            "line 3 looks like a total; give --footer 1 to leave it out, or --footer 0",
            ("footer", "0"),
            "a 1|Total 1",
        ),
        ("# by us\na,b\nx,1\n#y,2\n", "line 4: it may be a comment or a row", ("comment", "#"), "x 1"),
        ("# of things\npear\n", "line 1 may be a comment or the header", ("comment", ""), "pear"),
        ("a,b\nx,\"5\" disk\n", "give --quote ''", ("quote", ""), "x \"5\" disk"),
    ] {
        desk.lake.run("DROP TABLE IF EXISTS t").await;
        desk.refuses("t.csv", text, naming).await;
        assert_eq!(desk.table_of("t.csv", text, &[option]).await[1..].join("|"), rows);
    }
    let query = format!("FROM read_csv('{}'", desk.put("t.csv", "d\n01/02/2024\n"));
    desk.lake.fails(&format!("{query})"), rowlake::ErrorKind::Invalid, "date_order => 'mdy'").await;
    assert_eq!(desk.lake.one(&format!("{query}, date_order => 'mdy')")).await, "2024-01-02");
}

#[tokio::test]
async fn options_replace_guesses() {
    let desk = Desk::new().await;
    let cyrillic = encoding_rs::WINDOWS_1251.encode("a\nда\n").0;
    assert_eq!(desk.table_of("t.csv", cyrillic, &[("encoding", "windows-1251")]).await, ["a VARCHAR", "да"]);
    let options = [("skip", "1"), ("delimiter", ":"), ("null", "-999"), ("escape", "\\")];
    let table = desk.table_of("t.csv", "x:y:z\na:b\n-999:\"c\\\"\"\n1:-999\n", &options).await;
    assert_eq!(table, ["a BIGINT, b VARCHAR", "NULL c\"", "1 NULL"]);
    assert_eq!(desk.table_of("t.csv", "a\n1.50\n", &[("all_varchar", "true")]).await, ["a VARCHAR", "1.50"]);
    assert!(
        desk.import("t.csv", "a\n", &[("delimter", ";")])
            .await
            .unwrap_err()
            .to_string()
            .ends_with("did you mean delimiter?")
    );
}

#[tokio::test]
async fn no_guess_costs_a_row_or_a_digit() {
    let desk = Desk::new().await;
    for (name, text, table) in [
        ("t.csv", "name\nSmith, John\nDoe, Jane\n", "name VARCHAR|Smith, John|Doe, Jane"),
        ("t.csv", "Airlines\n\ncode,name\nAA,American\n", "code VARCHAR, name VARCHAR|AA American"),
        ("t.csv", "# of items,colour\n1,red\n", "# of items BIGINT, colour VARCHAR|1 red"),
        ("t.csv", "#id,name\n#a,x\n#b,y\n", "#id VARCHAR, name VARCHAR|#a x|#b y"),
        ("t.csv", "#id,name\n#a,x\nb,y\n", "#id VARCHAR, name VARCHAR|#a x|b y"),
        ("t.csv", "word,kind\nmean,noun\nsum,verb\n", "word VARCHAR, kind VARCHAR|mean noun|sum verb"),
        ("t.csv", "Sales, January, all shops\nshop,n\nA,1\n", "shop VARCHAR, n BIGINT|A 1"),
        ("t.csv", "a, b\nx,y\nz,w\n", "a VARCHAR, b VARCHAR|x y|z w"),
        ("t.csv", "a,,,d\nw,x,y,z\n", "a VARCHAR, column1 VARCHAR, column2 VARCHAR, d VARCHAR|w x y z"),
        ("t.csv", "Name, given;Price, net\nA, B;1,5\n", "Name, given VARCHAR, Price, net DOUBLE|A, B 1.5"),
        ("t.tsv", "a,b,c\td\n1,2,3\tx\n", "a,b,c VARCHAR, d VARCHAR|1,2,3 x"),
        ("t.csv", "lat,tags\n52.520,\"1,2\"\n", "lat DOUBLE, tags DOUBLE|52.52 1.2"),
    ] {
        assert_eq!(desk.table_of(name, text, &[]).await.join("|"), table);
    }
    assert_eq!(desk.table_of("t.csv", "d\n01.02.2024\n", &[("date_order", "mdy")]).await[1], "2024-01-02");
    desk.lake.run("DROP TABLE t").await;
    desk.refuses("t.csv", "name\tcity\nr1\tAnn\tOslo\nr2\tBob\tRome\n", "the row has 3 fields where 2").await;
    let notes = desk.import("t.csv", "a,b\n1,2\n,\n\n3,4\n", &[]).await.unwrap().notes;
    assert!(notes[0].ends_with("left out: 1; --keep-empty-rows loads them"), "{notes:?}");
}

#[tokio::test]
async fn a_row_of_totals_is_pointed_out() {
    let (desk, text) = (Desk::new().await, "shop,n\na,1\nb,2\n\nTotal:,3\n\n");
    desk.refuses("t.csv", text, "line 5 looks like a total").await;
    let notes = desk.import("t.csv", format!("{text}Source: us"), &[("footer", "1")]).await.unwrap().notes;
    assert!(
        notes[0].ends_with("line 5 looks like a total, and was read as a row; --footer 2 leaves it out"),
        "{notes:?}"
    );
    assert_eq!(desk.table_of("t.csv", format!("{text}Source: us"), &[("footer", "2")]).await[1..], ["a 1", "b 2"]);
}

#[tokio::test]
async fn a_damaged_file_is_refused() {
    let desk = Desk::new().await;
    desk.refuses("t.csv", "", "is empty").await;
    desk.refuses("t.csv", "a,b\n1,2\n3\n", "t.csv, line 3: the row has 1 field where 2 are expected").await;
    desk.refuses("t.csv", "a,b\n1,2\n3,\"x\n4,y\n", "t.csv, line 3: a quote is never closed").await;
    desk.refuses("t.csv", b"a\n\xc3\xa9\n\xe9\n", "line 3, column \"a\"").await;
    let whole = gzip(CLEAN);
    desk.refuses("t.csv.gz", &whole[..whole.len() - 12], "t.csv.gz").await;
    let sheet = desk.import("t.xlsx", b"PK\x03\x04", &[]).await;
    crate::support::assert_error(sheet, rowlake::ErrorKind::Unsupported, "save it as CSV");
}

#[tokio::test]
async fn empty_fields_make_no_title() {
    let outcome = Desk::new().await.import("t.csv", "\"\"\n\"\"\n", &[]).await;
    assert_eq!(outcome.unwrap().rows, 1);
}

#[tokio::test]
async fn a_default_that_fails_is_named() {
    let desk = Desk::new().await;
    desk.lake.run("CREATE TABLE t (id INT, n INT DEFAULT 1 + 1)").await;
    desk.place.raw("UPDATE ducklake_column SET default_value = 'absent()' WHERE column_name = 'n'").await;
    let lake = desk.place.open().await;
    let file = desk.put("t.jsonl", "{\"id\": 1, \"n\": 1}\n{\"id\": 2}\n");
    let outcome = lake.import("t", [file], &Default::default()).await;
    crate::support::assert_error(outcome, rowlake::ErrorKind::Invalid, "the default of column \"n\" failed");
}

#[tokio::test]
async fn text_is_utf8_unless_a_mark_or_the_user_says_otherwise() {
    let desk = Desk::new().await;
    for (label, text) in [("windows-1252", "Zürich"), ("windows-1251", "Пётр"), ("shift_jis", "東京")] {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        let rows = encoding.encode(&format!("n,s\n{}1,{text}\n", "0,a\n".repeat(5000))).0.into_owned();
        desk.refuses("t.csv", &rows, "line 5002, column \"s\"").await;
        desk.refuses("t.csv", encoding.encode(&format!("{text}\na\n")).0, "--encoding").await;
        desk.refuses("t.json", encoding.encode(&format!("{{\"s\": \"{text}\"}}")).0, "line 1: the row is not UTF-8")
            .await;
        assert_eq!(desk.table_of("t.csv", rows, &[("encoding", label)]).await.last().unwrap(), &format!("1 {text}"));
        desk.lake.run("DROP TABLE t").await;
    }
    let marked = utf16("\u{feff}s\na\nb", u16::to_le_bytes);
    desk.refuses("t.csv", &marked[2..], "--encoding 'utf-16le'").await;
    desk.refuses("t.csv", [&marked[..], &[0, 0xD8]].concat(), "line 3").await;
    let broken = desk.import("t.csv", b"s\na\n\x82\n", &[("encoding", "shift_jis")]).await;
    crate::support::assert_error(broken, rowlake::ErrorKind::Invalid, "line 3");
    assert_eq!(desk.table_of("t.csv", &marked[2..], &[("encoding", "utf-16le")]).await, ["s VARCHAR", "a", "b"]);
}

/// A large file is cut into pieces for several threads, and a footer makes one thread read it all.
#[tokio::test(flavor = "multi_thread")]
async fn pieces_give_the_rows_and_lines_that_one_reader_does() {
    let desk = Desk::new().await;
    for mut seed in crate::support::seeds() {
        let (long, end) = ("line\n".repeat(2000), seed.pick(["\n", "\r\n", "\r"]));
        let texts = ["plain", "5\" disk", "\"a \"\"b\"\", c\"", &format!("\"{long}\""), &format!("\"{long}\"\"\"")];
        let mut rows = Vec::from_iter((0..1500).map(|n| format!("{n},{},{}/2/2020", seed.pick(texts), n % 12 + 1)));
        rows.insert(700, format!("-1,\"{}\",31/1/2020", "x\n".repeat(1_200_000)));
        let text = format!("n,s,d\n{}\n", rows.join("\n")).replace('\n', end);
        let summary = "SELECT count(*), sum(n * rowid), sum(n * length(s)), count(DISTINCT s), max(d), count(*) FILTER (WHERE n = 0) FROM t";
        let mut found = Vec::new();
        for (footer, more) in [("0", ""), ("1", "1,x,")] {
            desk.lake.run("DROP TABLE IF EXISTS t").await;
            assert_eq!(desk.import("t.csv", format!("{text}{more}"), &[("footer", footer)]).await.unwrap().rows, 1501);
            found.push(desk.lake.one(summary).await);
        }
        assert_eq!(found[0], found[1]);
        let line = text.matches(end).count() + 1;
        desk.refuses("t.csv", format!("{text}x,y,{end}"), &format!("line {line}, column \"n\"")).await;
    }
}
