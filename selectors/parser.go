package selectors

import (
	"slices"
	"strings"
	"unicode/utf8"

	tree "github.com/postern/postern/internal/selectortree"
)

// parser descends this grammar, with one token of lookahead:
//
//	or        = and { OR and }
//	and       = not { AND not }
//	not       = NOT not | predicate
//	predicate = sum [ ( = | <> | < | <= | > | >= ) sum ]
//	          | sum [NOT] BETWEEN sum AND sum
//	          | identifier [NOT] IN "(" string { "," string } ")"
//	          | identifier [NOT] LIKE string [ ESCAPE string ]
//	          | identifier IS [NOT] NULL
//	sum       = term { ( + | - ) term }
//	term      = unary { ( * | / ) unary }
//	unary     = ( + | - ) unary | "(" or ")" | identifier | literal
//
// The first error sticks and ends the input, so every rule unwinds at once.
type parser struct {
	lexer lexer
	token token
	err   error
	// Open parentheses and open prefix operators are limited separately, so
	// that "NOT (" is one level of nesting, as it is to a reader.
	parentheses, prefixes int
}

var unselectableHeaders = []string{"JMSDestination", "JMSReplyTo", "JMSExpiration", "JMSDeliveryTime", "JMSRedelivered"}

// parse returns nil for blank text.
func parse(text string) (tree.Node, error) {
	if len(text) > maxBytes {
		return nil, errorAt(text, maxBytes, "the selector is %d bytes long, and the limit is %d (64 KiB)", len(text), maxBytes)
	}
	for i, c := range text {
		if c == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return nil, errorAt(text, i, "the selector is not valid UTF-8")
		}
	}
	p := parser{lexer: lexer{text: text}}
	p.advance()
	var root tree.Node
	if p.token.kind != tokenEnd {
		start := p.token.offset
		root = p.or()
		if p.token.kind != tokenEnd {
			p.expected("AND, OR or the end of the selector")
		}
		p.requireCondition(root, start)
	}
	return root, p.err
}

func (p *parser) advance() {
	if p.err == nil {
		p.token = p.lexer.next()
	}
}

func (p *parser) at(symbols ...string) bool {
	return p.token.kind == tokenSymbol && slices.Contains(symbols, p.token.text)
}

func (p *parser) accept(symbol string) bool {
	found := p.at(symbol)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) operator() tree.Operator {
	operator := tree.Operator(p.token.text)
	p.advance()
	return operator
}

func (p *parser) fail(offset int, format string, args ...any) {
	if p.err == nil {
		p.err = errorAt(p.lexer.text, offset, format, args...)
		p.token = token{kind: tokenEnd}
	}
}

// expected fails at the current token.
func (p *parser) expected(what string) {
	switch t := p.token; t.kind {
	case tokenInvalid:
		p.err, _ = t.value.(error)
		p.token = token{kind: tokenEnd}
	case tokenEnd:
		p.fail(t.offset, "expected %s, but the selector ends", what)
	default:
		p.fail(t.offset, "expected %s, but found %s", what, excerpt(t.text))
	}
}

// nested skips the token that opens a level, and runs rule one level deeper.
func (p *parser) nested(depth *int, rule func() tree.Node) (n tree.Node, start int) {
	if *depth++; *depth > maxDepth {
		p.fail(p.token.offset, "the selector is nested more than %d deep; a chain of AND or OR needs no parentheses", maxDepth)
	}
	p.advance()
	start = p.token.offset
	n = rule()
	*depth--
	return n, start
}

func (p *parser) or() tree.Node  { return p.logic(tree.Or, p.and) }
func (p *parser) and() tree.Node { return p.logic(tree.And, p.not) }

func (p *parser) logic(operator tree.Operator, rule func() tree.Node) tree.Node {
	start := p.token.offset
	first := rule()
	if !p.at(string(operator)) {
		return first
	}
	p.requireCondition(first, start)
	n := &tree.Logic{Operator: operator, Operands: []tree.Node{first}}
	for p.accept(string(operator)) {
		start = p.token.offset
		operand := rule()
		p.requireCondition(operand, start)
		n.Operands = append(n.Operands, operand)
	}
	return n
}

func (p *parser) not() tree.Node {
	if !p.at("NOT") {
		return p.predicate()
	}
	operand, start := p.nested(&p.prefixes, p.not)
	p.requireCondition(operand, start)
	return &tree.Not{Operand: operand}
}

func (p *parser) predicate() tree.Node {
	first := p.token
	left := p.sum()
	if p.at("=", "<>", "<", "<=", ">", ">=") {
		return p.comparison(left, first.offset)
	}
	if p.at("IS") {
		return p.isNull(p.subject(left, first))
	}
	negated := p.accept("NOT")
	switch {
	case p.accept("BETWEEN"):
		return p.between(left, first.offset, negated)
	case p.at("IN"):
		return p.in(p.subject(left, first), negated)
	case p.at("LIKE"):
		return p.like(p.subject(left, first), negated)
	case negated && p.at("NULL"):
		p.fail(p.token.offset, "write IS NOT NULL")
	case negated:
		p.expected("BETWEEN, IN or LIKE after NOT")
	case p.token.kind == tokenInvalid:
		p.expected("an operator")
	}
	return left
}

// subject takes IS, IN or LIKE, and returns the name to its left.
func (p *parser) subject(left tree.Node, first token) string {
	if _, ok := left.(*tree.Identifier); !ok || first.kind != tokenIdentifier {
		p.fail(first.offset, "%s needs the bare name of a property or header on its left", p.token.text)
	}
	p.advance()
	return first.text
}

func (p *parser) comparison(left tree.Node, leftStart int) tree.Node {
	n := &tree.Comparison{Operator: p.operator(), Left: left}
	rightStart := p.token.offset
	n.Right = p.sum()
	l, r := kindOf(n.Left), kindOf(n.Right)
	switch {
	case n.Operator != tree.Equal && n.Operator != tree.NotEqual:
		p.requireNumber(n.Left, leftStart, n.Operator)
		p.requireNumber(n.Right, rightStart, n.Operator)
	case (l == kindBool && r.numeric()) || (l.numeric() && r == kindBool):
		p.fail(rightStart, "a boolean cannot be compared with a number")
	}
	if p.at("=", "<>", "<", "<=", ">", ">=") {
		p.fail(p.token.offset, "comparisons cannot be chained; join them with AND, or use BETWEEN")
	}
	return n
}

func (p *parser) between(operand tree.Node, start int, negated bool) tree.Node {
	p.requireNumber(operand, start, "BETWEEN")
	n := &tree.Between{Negated: negated, Operand: operand, Low: p.number(p.sum, "BETWEEN")}
	if !p.accept("AND") {
		p.expected("AND between the bounds of BETWEEN")
	}
	n.High = p.number(p.sum, "BETWEEN")
	return n
}

func (p *parser) isNull(name string) tree.Node {
	n := &tree.IsNull{Name: name, Negated: p.accept("NOT")}
	if !p.accept("NULL") {
		p.expected("NULL or NOT NULL after IS (other values are compared with =)")
	}
	return n
}

func (p *parser) in(name string, negated bool) tree.Node {
	n := &tree.In{Negated: negated, Name: name, Set: map[string]bool{}}
	if !p.accept("(") {
		p.expected("a list after IN, as in ('a', 'b')")
	}
	for more := true; more; more = p.accept(",") {
		n.Set[p.quoted("a string in single quotes (IN takes only strings; for numbers write n = 1 OR n = 2)")] = true
	}
	if !p.accept(")") {
		p.expected("a comma or ) in the list")
	}
	return n
}

func (p *parser) like(name string, negated bool) tree.Node {
	pattern, escape := p.quoted("a pattern in single quotes after LIKE"), ""
	if p.accept("ESCAPE") {
		start := p.token.offset
		if escape = p.quoted("a character in single quotes after ESCAPE"); utf8.RuneCountInString(escape) != 1 {
			p.fail(start, "ESCAPE takes exactly one character")
		}
	}
	return &tree.Like{Negated: negated, Name: name, Pattern: tree.NewPattern(pattern, escape)}
}

func (p *parser) quoted(what string) string {
	s, ok := p.token.value.(string)
	if !ok {
		p.expected(what)
	}
	p.advance()
	return s
}

func (p *parser) sum() tree.Node  { return p.arithmetic(p.term, "+", "-") }
func (p *parser) term() tree.Node { return p.arithmetic(p.unary, "*", "/") }

func (p *parser) arithmetic(rule func() tree.Node, operators ...string) tree.Node {
	start := p.token.offset
	first := rule()
	if !p.at(operators...) {
		return first
	}
	p.requireNumber(first, start, tree.Operator(p.token.text))
	n := &tree.Arithmetic{First: first}
	for p.at(operators...) {
		operator := p.operator()
		n.Steps = append(n.Steps, tree.Step{Operator: operator, Operand: p.number(rule, operator)})
	}
	return n
}

func (p *parser) unary() tree.Node {
	if !p.at("+", "-") {
		return p.primary()
	}
	operator := tree.Operator(p.token.text)
	// A minus straight before a number is part of it, and no level of nesting.
	if ahead := p.lexer; operator == tree.Minus {
		if t := ahead.next(); t.kind == tokenLiteral && valueOf(t.value).kind.numeric() {
			p.lexer = ahead
			p.advance()
			return signed(operator, &tree.Literal{Value: t.value})
		}
	}
	operand, start := p.nested(&p.prefixes, p.unary)
	p.requireNumber(operand, start, operator)
	return signed(operator, operand)
}

// signed folds a sign into a literal, so that n = -1 is an equality with a literal.
func signed(operator tree.Operator, operand tree.Node) tree.Node {
	literal, ok := operand.(*tree.Literal)
	if !ok {
		return &tree.Sign{Operator: operator, Operand: operand}
	}
	if operator == tree.Minus {
		switch v := literal.Value.(type) {
		case int64:
			literal.Value = -v
		case float64:
			literal.Value = -v
		}
	}
	return literal
}

func (p *parser) primary() tree.Node {
	t := p.token
	switch {
	case t.needsMinus:
		p.fail(t.offset, tooLarge, excerpt(t.text))
	case t.kind == tokenLiteral:
		p.advance()
		return &tree.Literal{Value: t.value}
	case t.kind == tokenIdentifier:
		if slices.Contains(unselectableHeaders, t.text) {
			p.fail(t.offset, "the header %s cannot be selected on; only JMSDeliveryMode, JMSPriority, JMSTimestamp, JMSMessageID, JMSCorrelationID and JMSType can", t.text)
		}
		if p.advance(); p.at("(") {
			p.fail(t.offset, "%s is called like a function, and selectors have none", excerpt(t.text))
		}
		return &tree.Identifier{Name: t.text}
	case p.at("("):
		n, _ := p.nested(&p.parentheses, p.or)
		if !p.accept(")") {
			p.expected("AND, OR or )")
		}
		return n
	case p.at("NULL"):
		p.fail(t.offset, "NULL is not a value to compare with; write IS NULL or IS NOT NULL")
	case t.kind == tokenSymbol && slices.Contains(keywords, t.text):
		p.fail(t.offset, "expected a name or a value, but found the reserved word %s", t.text)
	default:
		p.expected("a name or a value")
	}
	return nil
}

func (p *parser) number(rule func() tree.Node, operator tree.Operator) tree.Node {
	start := p.token.offset
	n := rule()
	p.requireNumber(n, start, operator)
	return n
}

func (p *parser) requireNumber(n tree.Node, start int, operator tree.Operator) {
	if k := kindOf(n); k == kindString || k == kindBool {
		p.fail(start, "%s works only on numbers; strings and booleans are compared with = and <>", operator)
	}
}

func (p *parser) requireCondition(n tree.Node, start int) {
	if k := kindOf(n); k == kindString || k.numeric() {
		p.fail(start, "a number or a string is not a condition; compare it with something, as in n = 1")
	}
}

// kindOf is what the text alone says of an expression's kind: kindNull if nothing.
func kindOf(n tree.Node) kind {
	switch n := n.(type) {
	case *tree.Identifier:
		return kindNull
	case *tree.Literal:
		return valueOf(n.Value).kind
	case *tree.Sign, *tree.Arithmetic:
		return kindDouble
	}
	return kindBool
}
