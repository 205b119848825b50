//! What the highlighter knows of each language.

/// The lexical outline of a language. Each list is separated by spaces.
pub(super) struct Language {
    /// Names in code fences, and file extensions.
    names: &'static str,
    pub line_comments: &'static str,
    pub block_comment: Option<(&'static str, &'static str)>,
    /// Quotes whose strings may span lines.
    pub long_quotes: &'static str,
    pub quotes: &'static str,
    pub keywords: &'static str,
    /// Whether a word with a capital is a type.
    pub has_types: bool,
}

const BRACES: Language = Language {
    names: "",
    line_comments: "//",
    block_comment: Some(("/*", "*/")),
    long_quotes: "",
    quotes: "\" '",
    keywords: "",
    has_types: true,
};

const HASHES: Language = Language { line_comments: "#", block_comment: None, has_types: false, ..BRACES };

const LANGUAGES: &[Language] = &[
    Language {
        names: "rust rs",
        long_quotes: "\"",
        // This keeps the quote in a character literal from opening a string. A lone `'` may be a lifetime.
        quotes: "'\"",
        keywords: "as async await break const continue crate dyn else enum extern false fn for if impl in let \
                   loop match mod move mut pub ref return self static struct super trait true type unsafe use \
                   where while",
        ..BRACES
    },
    Language {
        names: "javascript js jsx mjs cjs typescript ts tsx",
        long_quotes: "`",
        keywords: "as async await break case catch class const continue default delete do else enum export \
                   extends false finally for from function if implements import in instanceof interface let new \
                   null of private public readonly return static super switch this throw true try type typeof \
                   undefined var void while yield",
        ..BRACES
    },
    Language {
        names: "go golang",
        long_quotes: "`",
        keywords: "break case chan const continue default defer else fallthrough false for func go goto if \
                   import interface map nil package range return select struct switch true type var",
        has_types: false,
        ..BRACES
    },
    Language {
        names: "c h cpp c++ cc cxx hpp objc java kotlin kt scala cs csharp swift dart zig php proto",
        long_quotes: "\"\"\"",
        keywords: "abstract auto bool break case catch char class const continue def default define delete do \
                   double else enum extends extern false final float fn for fun func function guard if \
                   implements import in include inline int interface let long namespace new nil null nullptr \
                   override package private protected pub public return short sizeof static struct switch \
                   template this throw throws true try typedef union unsigned using val var virtual void when \
                   while",
        ..BRACES
    },
    Language {
        names: "python py python3 pyi",
        long_quotes: "\"\"\" '''",
        keywords: "False None True and as assert async await break class continue def del elif else except \
                   finally for from global if import in is lambda nonlocal not or pass raise return self try \
                   while with yield",
        has_types: true,
        ..HASHES
    },
    Language {
        names: "ruby rb elixir ex exs",
        keywords: "begin case class def defmodule defp do else elsif end ensure false fn for if in module nil \
                   raise require rescue return self then true unless until when while yield",
        has_types: true,
        ..HASHES
    },
    Language {
        names: "sh bash zsh shell console fish",
        keywords: "case do done elif else esac exit export fi for function if in local return then until while",
        ..HASHES
    },
    Language {
        names: "dockerfile docker makefile make mk",
        keywords: "ADD ARG AS CMD COPY ENTRYPOINT ENV EXPOSE FROM LABEL RUN USER VOLUME WORKDIR endif ifdef \
                   ifeq ifneq include",
        ..HASHES
    },
    Language {
        names: "toml yaml yml ini conf hcl tf nix",
        long_quotes: "\"\"\" '''",
        keywords: "false null true",
        ..HASHES
    },
    Language { names: "json jsonc jsonl", quotes: "\"", keywords: "false null true", ..BRACES },
    Language { names: "css scss less", line_comments: "", has_types: false, ..BRACES },
    Language {
        names: "html xml svg vue svelte",
        line_comments: "",
        block_comment: Some(("<!--", "-->")),
        quotes: "\"",
        ..HASHES
    },
    Language {
        names: "sql",
        line_comments: "--",
        keywords: "ALTER AND AS BY CREATE DELETE DROP FROM GROUP HAVING IN INDEX INSERT INTO JOIN KEY LEFT LIMIT \
                   NOT NULL ON OR ORDER PRIMARY SELECT SET TABLE UPDATE VALUES WHERE WITH alter and as by create \
                   delete drop from group having in insert into join left limit not null on or order select set \
                   table update values where with",
        has_types: false,
        ..BRACES
    },
    Language {
        names: "lua",
        line_comments: "--",
        keywords: "and break do else elseif end false for function if in local nil not or repeat return then \
                   true until while",
        ..HASHES
    },
];

pub(super) fn find(name: &str) -> Option<&'static Language> {
    LANGUAGES.iter().find(|language| language.names.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
}
