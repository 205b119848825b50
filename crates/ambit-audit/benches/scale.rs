//! Times `diff`, loading included, on generated policies of several shapes: `cargo bench -p ambit-audit`.

use std::error::Error;
use std::time::Instant;

use ambit_policy::Policy;

/// Makes the text of a policy from the numbers of its entries.
type Shape = fn(&[usize]) -> String;

const SHAPES: &[(&str, Shape)] = &[
    ("plain paths", |all| list("fs.read", all, |n| format!("/data/team{}/set{n}", n % 50))),
    ("mixed lists", |all| {
        let part = |index| all.iter().copied().filter(|n| n % 5 == index).collect::<Vec<_>>();
        list("fs.read", &part(0), |n| format!("~/data/{}/**/set{n}", n % 50))
            + &list("fs.write", &part(1), |n| format!("/srv/out{n}/*/cache"))
            + &list("fs.deny", &part(2), |n| format!("**/private{n}/**/*.key"))
            + &list("net.allow", &part(3), |n| format!("*.host{n}.example.com:443"))
            + &list("env.pass", &part(4), |n| format!("APP{n}_*"))
    }),
    ("denies with exceptions", |all| {
        list("fs.deny", all, |n| {
            if n % 2 == 0 { format!("**/*.secret{n}") } else { format!("!samples{n}/**/*.txt") }
        })
    }),
    ("rules", |all| {
        let rule = |n: &usize| {
            format!("[[rule]]\ncommand = 'tool{} job{n}'\nnet.allow = 'host{n}.example.com:443'\n", n % 100)
        };
        all.iter().map(rule).collect()
    }),
];

fn list(key: &str, numbers: &[usize], entry: impl Fn(usize) -> String) -> String {
    format!("{key} = {:?}\n", numbers.iter().map(|n| entry(*n)).collect::<Vec<_>>())
}

fn main() -> Result<(), Box<dyn Error>> {
    let start = Instant::now();
    (0..1000).try_for_each(|_| Policy::built_in("workspace").map(drop))?;
    println!("loading `workspace`: {:.0?}", start.elapsed() / 1000);
    for (name, shape) in SHAPES {
        for size in [1_000, 10_000] {
            for (changed, shift) in [("1% replaced", size / 100), ("all replaced", size)] {
                let [old, new] = [0, shift].map(|first| {
                    format!("extends = 'workspace'\n{}", shape(&Vec::from_iter(first..first + size)))
                });
                let start = Instant::now();
                let changes = ambit_audit::diff(&Policy::parse("old", &old)?, &Policy::parse("new", &new)?)
                    .map(|all| all.len());
                println!(
                    "{name:24}{size:>7} entries, {changed:14}{:>8.2} s  {changes:?}",
                    start.elapsed().as_secs_f64()
                );
            }
        }
    }
    Ok(())
}
