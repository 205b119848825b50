/* Keeps the code of each feature that a plain turn does not run together, by parts of its mangled names, so that a
   turn which uses one of them maps few more pages. A wrong or missing name here costs only some of that gain. */
SECTIONS {
  .text.seldom : {
    /* MCP */
    *(.text.*rmcp* .text.*oauth2* .text.*ambit_mcp* .text.*5ambit3mcp* .text.*ambit..mcp*)
    *(.text.*serde..private* .text.*serde_path_to_error*)
    /* TLS, WebSockets, the proxy and the SSH filter */
    *(.text.*rustls* .text.*webpki* .text.*4ring* .text.*rcgen* .text.*yasna*)
    *libring-*(.text .text.*)
    *(.text.*tungstenite* .text.*ambit_proxy* .text.*ambit_ssh*)
    /* Searching, comparing and auditing */
    *(.text.*regex_* .text.*aho_corasick* .text.*grep_* .text.*encoding_rs* .text.*ambit_tools6helper*)
    *(.text.*similar* .text.*ambit_audit* .text.*brush_parser* .text.*toml_edit*)
    /* Scaling images */
    *(.text.*5image* .text.*image..* .text.*image_webp* .text.*zune_* .text.*3png* .text.*3gif* .text.*fdeflate*)
    /* Code mode's engine */
    *librquickjs_sys-*(.text .text.*)
    *libquickjs.a:*(.text .text.*)
    *(.text.*rquickjs* .text.*ambit_tools6script* .text.*4libm*)
    /* Other front ends */
    *(.text.*11interactive* .text.*ambit_term..interactive*)
    *(.text.*ambit_term4chat* .text.*ambit_term6render* .text.*pulldown_cmark*)
    *(.text.*ambit_acp* .text.*5ambit3log* .text.*ambit_review* .text.*ambit_telemetry*)
    /* Help and errors */
    *(.text.*clap_builder6output* .text.*clap_complete* .text.*clap_mangen* .text.*annotate_snippets*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace*)
    /* Sorting long lists */
    *(.text.*5slice4sort*quicksort* .text.*5slice4sort*drift* .text.*5slice4sort*heapsort* .text.*5slice4sort*pivot*)
  }
} INSERT AFTER .text;
