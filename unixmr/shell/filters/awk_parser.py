"""Parses POSIX awk, and gawk's ** and extra functions, into a tree.

It refuses whatever it does not know, and whatever implementations of awk parse differently.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, NoReturn

from unixmr.shell.filters.splittability import NotSplittable


class Node(NamedTuple):
    """The kinds, with their text and children:

    number, string, regex   as written
    name                    the variable
    element                 the array; the subscripts
    field, group, concat    ; the operands
    unary, binary           the operator; the operands. ?: is a binary with three
    in                      the array; the subscripts
    assign, step            the operator; the target, and for assign the value
    call                    the function; the arguments
    getline                 "", "<" or "|"; the target or NOTHING, and the file or command
    print, printf           "", ">", ">>" or "|"; the target or NOTHING, and the arguments
    block, if, while, do, for, delete, exit, return, next, nextfile, break, continue
    for in                  the array; the variable and the body
    range                   ; the two patterns
    """

    kind: str
    text: str = ""
    children: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.children


NOTHING = Node("block")


class Program(NamedTuple):
    begin: Node
    main: Node  # Each rule is an `if`.
    end: Node
    source: str
    spans: dict[int, tuple[int, int]]  # Where each node stands in the source, by its id.
    end_spans: list[tuple[int, int]]  # Those of the END rules.
    functions: dict[str, tuple[list[str], Node]]  # With their parameters.

    def text_of(self, node: Node) -> str:
        return self.source[slice(*self.spans[id(node)])]

    def rewritten(self, replacements: Iterable[tuple[Node, str]], keeps_end: bool = True) -> str:
        """The source with other text for some nodes, none of which may hold another."""
        edits = [(self.spans[id(node)], text) for node, text in replacements]
        edits += [] if keeps_end else [(span, "") for span in self.end_spans]
        source = self.source
        for (start, end), text in sorted(edits, reverse=True):
            source = source[:start] + text + source[end:]
        return source


BUILT_IN_FUNCTIONS = {
    "length", "substr", "index", "tolower", "toupper", "sprintf", "int", "split", "sub", "gsub",
    "gensub", "match", "sqrt", "log", "exp", "sin", "cos", "atan2", "rand", "srand", "system",
    "close", "fflush", "strtonum", "and", "or", "xor", "compl", "lshift", "rshift", "mktime",
}  # fmt: skip
_JUMPS = ("next", "nextfile", "break", "continue")
_KEYWORDS = {
    "BEGIN", "END", "function", "func", "if", "else", "while", "do", "for", "in", "print", "printf",
    "delete", "exit", "return", "switch", "case", "BEGINFILE", "ENDFILE", *_JUMPS,
}  # fmt: skip
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "^=", "**=")
_COMPARISONS = ("<", "<=", "==", "!=", ">=", ">")

_NAME = r"[A-Za-z_]\w*"
_TOKEN = re.compile(
    r"(?:[ \t]|\\\n|#.*)*("
    rf"{_NAME}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.])"
    r'|"(?:\\.|[^"\\\n])*"|&&|\|\||\+\+|--|>>|!~|\*\*=?|[-+*/%^<>=!]=?|(?s:.)|\Z)',
    re.ASCII,
)
_REGEX = re.compile(r"/(?:\\.|\[\^?\]?(?:\[:\w+:\]|[^]\n/])*\]|[^[/\\\n])*/")  # awks differ on [/].


def parse(source: str) -> Program:
    try:
        return _Parser(source).program()
    except RecursionError:
        raise NotSplittable("its program is nested too deeply to be read") from None


def _spanned(parse_one: Callable[["_Parser"], Node]) -> Callable[["_Parser"], Node]:
    def noting_its_span(parser: "_Parser") -> Node:
        start = parser.start
        node = parse_one(parser)
        parser.spans[id(node)] = start, parser.taken_up_to
        parser.nodes.append(node)
        return node

    return noting_its_span


class _Parser:
    def __init__(self, source: str) -> None:
        self._source, self.start, self._end = source, 0, 0
        self._token, self.taken_up_to = "", 0
        self.spans: dict[int, tuple[int, int]] = {}
        self.nodes: list[Node] = []  # Keeps nodes alive, or their ids in `spans` could be reused.
        self._is_printing = False  # Then > and | start a redirection, unless they are in brackets.
        self._advance()

    # Tokens

    def _advance(self) -> str:
        taken, found = self._token, _TOKEN.match(self._source, self._end)
        assert found
        self.taken_up_to = self._end
        self._token, (self.start, self._end) = found[1], found.span(1)
        return taken

    def _refuse(self) -> NoReturn:
        raise NotSplittable(f"its program is not understood at {self._token or 'its end'!r}")

    def _accept(self, *tokens: str) -> str:
        return self._advance() if self._token in tokens else ""

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            self._refuse()

    def _skip(self, *tokens: str) -> None:
        while self._accept(*tokens):
            pass

    def _name(self) -> str:
        if not re.fullmatch(_NAME, self._token) or self._token in _KEYWORDS:
            self._refuse()
        return self._advance()

    # Rules and statements

    def program(self) -> Program:
        parts: dict[str, list[Node]] = {"BEGIN": [], "": [], "END": []}
        functions, end_spans = {}, []
        self._skip("\n", ";")
        while self._token:
            start = self.start
            if special := self._accept("BEGIN", "END"):
                parts[special].append(self._block())
                end_spans += [(start, self.taken_up_to)] if special == "END" else []
            elif self._accept("function", "func"):
                name = self._name()
                self._expect("(")
                parameters = [parameter.text for parameter in self._list(")")]
                self._skip("\n")
                functions[name] = parameters, self._block()
            else:
                parts[""].append(self._rule())
            self._skip("\n", ";")
        begin, main, end = (Node("block", "", tuple(part)) for part in parts.values())
        return Program(begin, main, end, self._source, self.spans, end_spans, functions)

    @_spanned
    def _rule(self) -> Node:
        if self._token == "{":
            return self._block()
        pattern = self._expression()
        if self._accept(","):
            self._skip("\n")
            pattern = Node("range", "", (pattern, self._expression()))
        if self._token not in ("{", "\n", ";", ""):
            self._refuse()
        action = self._block() if self._token == "{" else Node("print", "", (NOTHING,))
        return Node("if", "", (pattern, action, NOTHING))

    @_spanned
    def _block(self) -> Node:
        self._expect("{")
        statements = []
        self._skip("\n", ";")
        while not self._accept("}"):
            statements.append(self._statement())
            self._skip("\n", ";")
        return statements[0] if len(statements) == 1 else Node("block", "", tuple(statements))

    def _condition(self) -> Node:
        self._expect("(")
        condition = self._expression()
        self._expect(")")
        return condition

    def _body(self) -> Node:
        self._skip("\n")
        return NOTHING if self._accept(";") else self._statement()

    @_spanned
    def _statement(self) -> Node:
        if self._token == "{":
            return self._block()
        if self._accept("if"):
            condition, then = self._condition(), self._body()
            self._skip("\n", ";")
            return Node(
                "if", "", (condition, then, self._body() if self._accept("else") else NOTHING)
            )
        if self._accept("while"):
            return Node("while", "", (self._condition(), self._body()))
        if self._accept("for"):
            return self._for()
        if self._accept("do"):
            body = self._body()
            self._skip("\n", ";")
            self._expect("while")
            return Node("do", "", (self._condition(), body))
        statement = self._simple_statement()
        if not self._accept(";", "\n") and self._token != "}":
            self._refuse()
        return statement

    def _for(self) -> Node:
        self._expect("(")
        parts = []
        for end in (";", ";", ")"):
            self._skip("\n")
            parts.append(part := NOTHING if self._token == end else self._expression())
            if len(parts) == 1 and part.kind == "in" and self._accept(")"):
                return Node("for in", part.text, (part.children[0], self._body()))
            self._expect(end)
        return Node("for", "", (*parts, self._body()))

    @_spanned
    def _simple_statement(self) -> Node:
        if jump := self._accept(*_JUMPS):
            return Node(jump)
        if ending := self._accept("exit", "return"):
            return Node(ending, "", () if self._token in ";\n}" else (self._expression(),))
        if self._accept("delete"):
            return Node("delete", "", (self._primary(),))
        if not (kind := self._accept("print", "printf")):
            return self._expression()
        self._is_printing, arguments = True, []
        while self._token not in (";", "\n", "}", ">", ">>", "|"):
            arguments.append(self._expression())
            if not self._accept(","):
                break
            self._skip("\n")
        if len(arguments) == 1 and arguments[0].kind == "group":
            arguments = list(arguments[0].children)
        redirection = self._accept(">", ">>", "|")
        target = self._concatenation() if redirection else NOTHING
        self._is_printing = False
        return Node(kind, redirection, (target, *arguments))

    # Expressions, from the operators that bind least

    def _list(self, end: str) -> tuple[Node, ...]:
        items, was_printing, self._is_printing = list[Node](), self._is_printing, False
        while not self._accept(end):
            if items:
                self._expect(",")
                self._skip("\n")
            items.append(self._expression())
        self._is_printing = was_printing
        return tuple(items)

    @_spanned
    def _expression(self) -> Node:
        node = self._logical("||")
        if self._accept("?"):
            then = self._expression()
            self._expect(":")
            return Node("binary", "?:", (node, then, self._expression()))
        return node

    def _logical(self, operator: str) -> Node:
        node = self._logical("&&") if operator == "||" else self._membership()
        while self._accept(operator):
            self._skip("\n")
            right = self._logical("&&") if operator == "||" else self._membership()
            node = Node("binary", operator, (node, right))
        return node

    def _membership(self) -> Node:
        node = self._comparison()
        while operator := self._accept("~", "!~", "in"):
            if operator == "in":
                node = Node("in", self._name(), (node,))
            else:
                node = Node("binary", operator, (node, self._comparison()))
        return node

    def _comparison(self) -> Node:
        node = self._concatenation()
        while not self._is_printing and self._accept("|"):
            self._expect("getline")
            node = Node("getline", "|", (self._getline_target(), node))
        if self._token in _COMPARISONS and not (self._is_printing and self._token == ">"):
            return Node("binary", self._advance(), (node, self._concatenation()))
        return node

    @_spanned
    def _concatenation(self) -> Node:
        parts = [self._arithmetic(("+", "-"))]
        while re.match(r'[\w.$(!]|".|\+\+|--', self._token) and self._token not in (
            *_KEYWORDS,
            "!=",
            "!~",
        ):
            parts.append(self._arithmetic(("+", "-")))
        return parts[0] if len(parts) == 1 else Node("concat", "", tuple(parts))

    def _arithmetic(self, operators: tuple[str, ...]) -> Node:
        def operand() -> Node:
            return self._arithmetic(("*", "/", "%")) if "+" in operators else self._unary()

        node = operand()
        while operator := self._accept(*operators):
            node = Node("binary", operator, (node, operand()))
        return node

    @_spanned
    def _unary(self) -> Node:
        if operator := self._accept("!", "-", "+"):
            return Node("unary", operator, (self._unary(),))
        if operator := self._accept("++", "--"):
            return Node("step", operator, (self._primary(),))
        node = self._primary()
        if node.kind in ("name", "element", "field"):
            # An assignment binds to the variable before it, whatever comes before that.
            if operator := self._accept(*_ASSIGNMENTS):
                return Node("assign", operator, (node, self._expression()))
            if operator := self._accept("++", "--"):
                node = Node("step", operator, (node,))
        if self._accept("^", "**"):
            return Node("binary", "^", (node, self._unary()))
        return node

    def _getline_target(self) -> Node:
        is_there = re.match(r"[A-Za-z_$]", self._token) and self._token not in _KEYWORDS
        return self._primary() if is_there else NOTHING

    @_spanned
    def _primary(self) -> Node:
        token = self._token
        if token in ("/", "/=") and (regex := _REGEX.match(self._source, self.start)):
            self._end = regex.end()
            self._advance()
            return Node("regex", regex[0])
        if re.match("0[0-9]", token):  # gawk reads it as octal.
            self._refuse()
        if re.match(r'\.?[0-9]|".', token) and (token[0] == '"' or _TOKEN.fullmatch(token)):
            return Node("string" if token[0] == '"' else "number", self._advance())
        if self._accept("$"):
            is_prefixed = self._token in ("++", "--", "-", "+", "!")
            return Node("field", "", (self._unary() if is_prefixed else self._primary(),))
        if self._accept("("):
            items = self._list(")")
            return (
                items[0]
                if len(items) == 1 and items[0].kind != "name"
                else Node("group", "", items)
            )
        if self._accept("getline"):
            target = self._getline_target()
            if self._accept("<"):
                return Node("getline", "<", (target, self._arithmetic(("+", "-"))))
            return Node("getline", "", (target,))
        is_called = self._source.startswith("(", self._end)
        name = self._name()
        if (is_called or name in BUILT_IN_FUNCTIONS) and self._accept("("):
            return Node("call", name, self._list(")"))
        if name in BUILT_IN_FUNCTIONS:
            return Node("call", name)
        return Node("element", name, self._list("]")) if self._accept("[") else Node("name", name)
