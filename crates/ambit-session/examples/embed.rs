//! Runs the agent with a tool of its own: `cargo run -p ambit-session --example embed`.

use ambit_session::{CallContext, Event, Session, ToolCall, ToolResult, ToolSpec, Toolbox};

struct Tickets;

impl Toolbox for Tickets {
    fn specs(&self) -> Vec<ToolSpec> {
        let no_arguments = serde_json::json!({"type": "object", "properties": {}});
        vec![ToolSpec::new("next_ticket", "Returns the oldest open ticket.", no_arguments)]
    }

    fn run(&self, _call: &ToolCall, _context: CallContext<'_>) -> ToolResult {
        ToolResult::text("Ticket 7: the README does not say how to run the tests.")
    }
}

/// Takes one turn in the current folder, with the model of the user's config.toml.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    ambit_session::init(); // This must come first, because a sandbox runs this program again.
    ambit_session::runtime()?.block_on(async {
        let mut show = |event: &Event| eprintln!("{event:?}");
        let mut session = Session::builder(".").policy("read-only").toolbox(Tickets).start(&mut show).await?;
        let outcome = session.turn("Read the next ticket, and propose a fix.", &mut show).await?;
        println!("{}", outcome.answer.unwrap_or_default());
        session.close().iter().for_each(|warning| eprintln!("warning: {warning}"));
        Ok(())
    })
}
