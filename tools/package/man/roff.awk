# Turns the Markdown that the manual uses into man macros: headings, paragraphs, lists, code and tables.
# A table's row becomes a tagged paragraph, which suits any width of terminal.
function escape(text,    parts, n, i) {
    n = split(text, parts, /\\/)
    text = parts[1]
    for (i = 2; i <= n; i++)
        text = text "\\e" parts[i]
    gsub(/-/, "\\-", text)
    gsub(/~/, "\\(ti", text)
    gsub(/'/, "\\(aq", text)
    return text ~ /^\./ ? "\\&" text : text
}

# A link keeps its text, and names the page that it leads to.
function unlink(text,    link, page) {
    while (match(text, /\[[^][]*\]\([^()]*\)/)) {
        link = substr(text, RSTART + 1, RLENGTH - 2)
        page = substr(link, index(link, "](") + 2)
        sub(/#.*/, "", page)
        link = substr(link, 1, index(link, "](") - 1) (page ~ /\.md$/ ? " (" page ")" : "")
        text = substr(text, 1, RSTART - 1) link substr(text, RSTART + RLENGTH)
    }
    return text
}

function inline(text) {
    text = escape(unlink(text))
    while (match(text, /`|\*\*/)) {
        bold = !bold
        text = substr(text, 1, RSTART - 1) (bold ? "\\fB" : "\\fR") substr(text, RSTART + RLENGTH)
    }
    return text
}

function split_row(line, cells,    n, i) {
    gsub(/\\\|/, SUBSEP, line)
    n = split(line, cells, / *\| */) - 1
    for (i = 2; i <= n; i++)
        gsub(SUBSEP, "|", cells[i])
    return n
}

# The last cell is the text. Those before it are named by their columns' headings.
function row(line,    cells, n, i) {
    n = split_row(line, cells)
    print ".TP\n" inline(cells[2])
    if (cells[n] != "")
        print inline(cells[n])
    for (i = 3; i < n; i++)
        if (cells[i] != "")
            print (cells[n] != "" ? ".br\n" : "") inline(headings[i] ": " cells[i])
}

/^```/ { in_code = !in_code; print in_code ? ".IP\n.EX" : ".EE"; state = "gap"; next }
in_code { print escape($0); next }
/^$/ { if (state != "heading") state = "gap"; next }
/^## / { print ".SH " inline(toupper(substr($0, 4))); state = "heading"; next }
/^### / { print ".SS " inline(substr($0, 5)); state = "heading"; next }
/^\|-/ { next }
/^\|/ { if (state == "table") row($0); else split_row($0, headings); state = "table"; next }
/^- / { print ".IP \\(bu 2\n" inline(substr($0, 3)); state = "text"; next }
{ if (state == "gap") print ".PP"; sub(/^ +/, ""); print inline($0); state = "text" }
