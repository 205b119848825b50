//! The results of `[[test]]`s as JUnit XML.

use ambit_policy::{Source, printable};

#[derive(Clone, Debug)]
pub struct TestResult {
    pub name: String,
    pub source: Source,
    /// What did not hold. It passed if there is nothing.
    pub failures: Vec<String>,
}

/// One suite for each policy, by its name.
pub fn junit(suites: &[(String, Vec<TestResult>)]) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    for (policy, results) in suites {
        let (policy, all) = (escape(policy), results.len());
        let failed = results.iter().filter(|result| !result.failures.is_empty()).count();
        xml +=
            &format!("  <testsuite name=\"{policy}\" tests=\"{all}\" failures=\"{failed}\" errors=\"0\">\n");
        for TestResult { name, source, failures } in results {
            let place = format!("file=\"{}\" line=\"{}\"", escape(&source.file), source.line);
            xml += &format!("    <testcase name=\"{}\" classname=\"{policy}\" {place}>", escape(name));
            if let Some(first) = failures.first() {
                let all: Vec<String> = failures.iter().map(|failure| escape(failure)).collect();
                xml += &format!("<failure message=\"{}\">{}</failure>", escape(first), all.join("\n"));
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn escape(text: &str) -> String {
    // XML cannot represent these two characters, even as references.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
