package selectors

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	tree "github.com/postern/postern/internal/selectortree"
)

// level is a rule of the grammar, from the loosest to the tightest.
type level int

const (
	levelOr level = iota
	levelAnd
	levelNot
	levelPredicate
	levelSum
	levelTerm
	levelUnary
)

func levelOf(n tree.Node) level {
	switch n := n.(type) {
	case *tree.Logic:
		if n.Operator == tree.Or {
			return levelOr
		}
		return levelAnd
	case *tree.Not:
		return levelNot
	case *tree.Arithmetic:
		if operator := n.Steps[0].Operator; operator == tree.Plus || operator == tree.Minus {
			return levelSum
		}
		return levelTerm
	case *tree.Sign, *tree.Literal, *tree.Identifier:
		return levelUnary
	}
	return levelPredicate
}

type printer struct{ text []byte }

func (p *printer) write(parts ...string) {
	for _, part := range parts {
		p.text = append(p.text, part...)
	}
}

// node prints n where the grammar wants the given level.
func (p *printer) node(n tree.Node, wanted level) {
	own := levelOf(n)
	if own < wanted {
		p.write("(")
		defer p.write(")")
	}
	switch n := n.(type) {
	case *tree.Literal:
		p.write(literal(n.Value))
	case *tree.Identifier:
		p.write(n.Name)
	case *tree.Logic:
		p.node(n.Operands[0], own+1)
		for _, each := range n.Operands[1:] {
			p.infix(n.Operator, each, own+1)
		}
	case *tree.Not:
		p.write("NOT ")
		p.node(n.Operand, own)
	case *tree.Sign:
		p.write(string(n.Operator))
		p.node(n.Operand, own)
	case *tree.Arithmetic:
		p.node(n.First, own+1)
		for _, step := range n.Steps {
			p.infix(step.Operator, step.Operand, own+1)
		}
	case *tree.Comparison:
		p.node(n.Left, levelSum)
		p.infix(n.Operator, n.Right, levelSum)
	case *tree.Between:
		p.node(n.Operand, levelSum)
		p.write(negation(n.Negated))
		p.infix("BETWEEN", n.Low, levelSum)
		p.infix(tree.And, n.High, levelSum)
	case *tree.In:
		values := slices.Sorted(maps.Keys(n.Set))
		for i, v := range values {
			values[i] = quote(v)
		}
		p.write(n.Name, negation(n.Negated), " IN (", strings.Join(values, ", "), ")")
	case *tree.Like:
		p.write(n.Name, negation(n.Negated), " LIKE ", quote(n.Pattern.Text))
		if n.Pattern.Escape != "" {
			p.write(" ESCAPE ", quote(n.Pattern.Escape))
		}
	case *tree.IsNull:
		p.write(n.Name, " IS", negation(n.Negated), " NULL")
	}
}

func (p *printer) infix(operator tree.Operator, right tree.Node, wanted level) {
	p.write(" ", string(operator), " ")
	p.node(right, wanted)
}

func negation(negated bool) string {
	if negated {
		return " NOT"
	}
	return ""
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

func literal(boxed any) string {
	switch v := valueOf(boxed); v.kind {
	case kindString:
		return quote(v.text)
	case kindBool:
		return strings.ToUpper(strconv.FormatBool(v.boolean))
	case kindLong:
		return strconv.FormatInt(v.long, 10)
	default:
		text := strconv.FormatFloat(v.double, 'g', -1, 64)
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
		return text
	}
}
