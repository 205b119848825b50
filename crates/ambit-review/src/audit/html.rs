//! The audit as one page. It has no script and loads nothing, and its own policy tells the browser so.

use std::collections::BTreeMap;

use ambit_audit::report::count;
use ambit_policy::printable;
use ambit_protocol::{clip, one_line};

use super::granted::State;
use super::sections::{CALLS, GRANTS, Row, Section};
use super::{Audit, Call};

/// How many rows of one section a call's details repeat.
const DETAILS_SHOWN: usize = 20;
const MAX_SCRIPT_BYTES: usize = 16 << 10;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A sentence, with its quoted parts as code.
fn marked(sentence: &str) -> String {
    let part = |(at, text): (usize, &str)| match at % 2 {
        0 => escaped(text),
        _ => format!("<code>{}</code>", escaped(text)),
    };
    sentence.split('\0').enumerate().map(part).collect()
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", part as f64 * 100.0 / whole.max(1) as f64)
}

fn duration(milliseconds: u64) -> String {
    if milliseconds < 1000 {
        format!("{milliseconds} ms")
    } else {
        format!("{:.1} s", milliseconds as f64 / 1000.0)
    }
}

impl Audit {
    pub fn html(&self) -> String {
        let sections = self.sections();
        let headings: String =
            self.headings().iter().map(|line| format!("<p>{}</p>", marked(line))).collect();
        let tile = |(figure, label, is_alert): (String, &str, bool)| {
            format!("<li class=\"{}\"><b>{figure}</b>{label}</li>", if is_alert { "alert" } else { "" })
        };
        let tiles: String = self.totals().into_iter().map(tile).collect();
        let tables = |is_alert: bool| -> String {
            let listed =
                sections.iter().filter(|it| it.is_alert == is_alert && ![GRANTS, CALLS].contains(&it.title));
            listed.map(table).collect()
        };
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>ambit audit</title>\n<style>\n{}</style>\n\
             <header><h1>Audit</h1>{headings}<ul class=\"tiles\">{tiles}</ul></header>\n\
             <main>\n{}{}{}{}</main>\n</html>\n",
            include_str!("page.css"),
            tables(true),
            self.timeline(&sections),
            self.picture(),
            tables(false),
        )
    }

    fn timeline(&self, sections: &[Section]) -> String {
        let mut events: BTreeMap<usize, BTreeMap<usize, Vec<&Row>>> = BTreeMap::new();
        for (index, section) in sections.iter().enumerate().filter(|(_, it)| it.title != GRANTS) {
            for (row, call) in
                section.rows.iter().flat_map(|row| row.calls.iter().map(move |call| (row, call)))
            {
                events.entry(*call).or_default().entry(index).or_default().push(row);
            }
        }
        let (starts, length) = self.starts();
        let each = self.calls.iter().zip(starts).map(|(call, start)| {
            let own = events.get(&call.number).into_iter().flatten();
            let own: Vec<_> = own.map(|(index, rows)| (&sections[*index], &rows[..])).collect();
            let width = percent(call.ended.saturating_sub(call.started), length);
            self.call(call, &format!("left:{};width:{width}", percent(start, length)), &own)
        });
        format!(
            "<section id=\"timeline\"><h2>Timeline</h2><p class=\"note\">Open a call to see what it used. Long pauses \
             between calls are shortened.</p>\n{}</section>\n",
            each.collect::<String>()
        )
    }

    /// Where each call starts on the timeline, and how long that is. A thread may be resumed days later, so a pause
    /// counts for no more than the longest call.
    fn starts(&self) -> (Vec<u64>, u64) {
        let longest =
            self.calls.iter().map(|call| call.ended.saturating_sub(call.started)).max().unwrap_or(0);
        let mut order: Vec<&Call> = self.calls.iter().collect();
        order.sort_by_key(|call| call.started);
        let mut starts = vec![0; order.len()];
        let (mut skipped, mut reached) = order.first().map_or((0, 0), |first| (first.started, first.started));
        for call in order {
            skipped += call.started.saturating_sub(reached).saturating_sub(longest);
            starts[call.number - 1] = call.started - skipped;
            reached = reached.max(call.ended).max(call.started);
        }
        (starts, reached - skipped)
    }

    fn call(&self, call: &Call, place: &str, events: &[(&Section, &[&Row])]) -> String {
        let class = |section: &Section| match section.title {
            _ if section.is_alert => "alert",
            "Refused" => "refused",
            _ => "",
        };
        let (mut chips, mut details) = (String::new(), String::new());
        for (section, rows) in events {
            chips +=
                &format!("<span class=\"chip {}\">{} {}</span>", class(section), section.title, rows.len());
            details += &format!("<dt>{}</dt>", section.title);
            let line = |row: &&Row| format!("<dd>{}</dd>", marked(&row.cells.join(" ")));
            details.extend(rows.iter().take(DETAILS_SHOWN).map(line));
            let others = rows.len().saturating_sub(DETAILS_SHOWN);
            details.extend(
                (others > 0).then(|| format!("<dd>and {others} more, which the table below lists</dd>")),
            );
        }
        chips.extend(
            Some(call.outcome())
                .filter(|it| !it.is_empty())
                .map(|it| format!("<span class=\"chip\">{it}</span>")),
        );
        let rules = call
            .rules
            .iter()
            .map(|rule| format!("<dt>Rule</dt><dd><code>{}</code></dd>", escaped(&printable(rule))));
        let script: Vec<String> = clip(&call.subject, MAX_SCRIPT_BYTES).lines().map(printable).collect();
        let is_nested = self.threads.iter().any(|it| it.id == call.thread && it.delegated_by.is_some());
        let [tool, subject, thread] =
            [&call.tool, &call.subject, &call.thread].map(|text| escaped(&printable(&one_line(text, 200))));
        let mark =
            events.iter().map(|(section, _)| class(section)).find(|it| !it.is_empty()).unwrap_or_default();
        format!(
            "<details id=\"call-{number}\"><summary><span class=\"number\">{number}</span>\
             <span class=\"what\"><code>{nested}<i>{tool}</i> {subject}</code><span>{chips}</span></span>\
             <span class=\"track\"><span class=\"bar {mark}\" style=\"{place}\"></span></span>\
             <span class=\"time\">{took}</span></summary>\
             <pre>{script}</pre><dl>{rules}{details}<dt>Journal</dt><dd>item {item} of <code>{thread}</code></dd></dl></details>\n",
            number = call.number,
            nested = if is_nested { "↳ " } else { "" },
            took = duration(call.ended.saturating_sub(call.started)),
            script = escaped(&script.join("\n")),
            rules = rules.collect::<String>(),
            item = call.item,
        )
    }

    /// For each key, a bar that is split by what became of its grants. Then each grant, with a bar for its uses.
    fn picture(&self) -> String {
        let mut keys: BTreeMap<&str, Vec<State>> = BTreeMap::new();
        self.grants.iter().for_each(|granted| keys.entry(&granted.key).or_default().push(granted.state));
        let shares = keys.iter().map(|(key, states)| {
            let part = |state: State| {
                let (number, name) = (states.iter().filter(|own| **own == state).count(), state.name());
                (number > 0)
                    .then(|| format!("<span class=\"{name}\" style=\"flex:{number}\">{number} {name}</span>"))
            };
            let (parts, total) = (State::ALL.into_iter().filter_map(part), count(states.len(), "grant"));
            format!(
                "<li><code>{key}</code><span class=\"share\">{}</span>{total}</li>",
                parts.collect::<String>()
            )
        });
        // The scale is logarithmic, since the system's files would dwarf all else.
        let scale = |uses: usize| u64::from(uses.saturating_mul(2).checked_ilog2().unwrap_or(0));
        let most = self.grants.iter().map(|granted| scale(granted.uses)).max().unwrap_or(0);
        let rows = self.grant_rows().into_iter().map(|(granted, row)| {
            let (state, width) = (granted.state.name(), percent(scale(granted.uses), most));
            let bar = match granted.state {
                State::Used => format!("<span class=\"uses\" style=\"width:{width}\"></span>"),
                _ => String::new(),
            };
            let [what, place, note] = [1, 2, 3].map(|column| marked(&row.cells[column]));
            format!(
                "<tr><td><span class=\"chip {state}\">{state}</span></td><td>{what}</td><td>{place}</td>\
                 <td>{bar}{note}</td><td class=\"calls\">{}</td></tr>\n",
                links(&row)
            )
        });
        format!(
            "<section id=\"grants\"><h2>Granted against used</h2><p class=\"note\">A grant is <i>unused</i> only if \
             the journal would have shown its use. Otherwise it is <i>unseen</i>.</p>\
             <ul class=\"shares\">{}</ul><table>\n{}</table></section>\n",
            shares.collect::<String>(),
            rows.collect::<String>()
        )
    }
}

fn links(row: &Row) -> String {
    let mut links: Vec<String> = row
        .calls
        .iter()
        .take(DETAILS_SHOWN)
        .map(|call| format!("<a href=\"#call-{call}\">{call}</a>"))
        .collect();
    links.extend((row.calls.len() > DETAILS_SHOWN).then(|| "…".into()));
    match links.len() {
        0 => String::new(),
        1 => format!("call {}", links[0]),
        _ => format!("calls {}", links.join(", ")),
    }
}

fn table(section: &Section) -> String {
    let line = |row: &Row| {
        let cells: String = row.cells.iter().map(|cell| format!("<td>{}</td>", marked(cell))).collect();
        format!("<tr>{cells}<td class=\"calls\">{}</td></tr>\n", links(row))
    };
    let body = match section.empty.filter(|_| section.rows.is_empty()) {
        Some(empty) => format!("<p class=\"note\">{empty}</p>"),
        None => format!("<table>\n{}</table>", section.rows.iter().map(line).collect::<String>()),
    };
    let class = if section.is_alert { "alert" } else { "" };
    format!("<section class=\"{class}\"><h2>{}</h2>{body}</section>\n", section.title)
}
