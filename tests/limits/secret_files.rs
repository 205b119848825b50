//! How much of the workspace is read to find secrets.

use ambit_testkit::SECRET;

use super::{MIB, padded};
use crate::world;

#[test]
fn a_secret_file_past_its_size_is_masked_whole() {
    let world = world();
    for (name, start, limit) in
        [(".env", "PORT=80\nKEY=", MIB), (".npmrc", "fund=false\n_authToken=", 8 * MIB)]
    {
        for bytes in [limit, limit + 1] {
            world.write(name, padded(&format!("{start}{SECRET}\n"), bytes));
            let shown = world.run(&["run", "--", "head", "-2", name]).success().stdout;
            assert_eq!(shown, format!("{}ambit-masked\n", if bytes == limit { start } else { "" }));
        }
    }
}

#[test]
fn files_whose_names_say_nothing_are_read_while_they_are_small_and_few() {
    let world = world();
    let settings = format!("password=7f3a9c41{SECRET}\n");
    world.write(".gitignore", "*");
    for (folder, bytes, files) in
        [("within", 256 << 10, 50), ("large", (256 << 10) + 1, 1), ("many", 100, 51)]
    {
        world.write(format!("{folder}/app.conf"), padded(&settings, bytes));
        for number in 1..files {
            world.write(format!("{folder}/{number}.txt"), "");
        }
        let shown = world.run(&["run", "--", "head", "-1", &format!("{folder}/app.conf")]).success().stdout;
        assert_eq!(shown.contains(SECRET), folder != "within", "{folder}");
    }
}
