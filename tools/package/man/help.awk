# Turns a --help text into Markdown: a program's whole page, or one command's part if `command` is set.
function entry(term, meaning) {
    printf "\n`%s`\n: %s\n\n", term, meaning
}

NR == 1 { print command ? "\n### " command "\n" : "## Synopsis\n" }
NR == 1 || (in_usage && /^ /) { in_usage = 1; print "`" substr($0, 8) "`\n"; next }
in_usage { in_usage = 0; if (!command) print "## Description\n" }
/^Options:$/ { next }

/^ +[-a-z]/ && match($0, /[^ ]  +/) {
    term = substr($0, 1, RSTART)
    meaning = substr($0, RSTART + RLENGTH)
    sub(/^ +/, "", term)
    entry(term, meaning)
    next
}

{ print }
