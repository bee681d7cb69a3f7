package selectors

import tree "github.com/postern/postern/internal/selectortree"

// condition and operand are the evaluator. Its twin in the database,
// postern_store.selector_matches, must give the same results.
func condition(n tree.Node, lookup func(string) any) truth {
	switch n := n.(type) {
	case *tree.Logic:
		return logic(n, lookup)
	case *tree.Not:
		return -condition(n.Operand, lookup)
	case *tree.Comparison:
		return compare(n.Operator, operand(n.Left, lookup), operand(n.Right, lookup))
	case *tree.Between:
		v, low, high := operand(n.Operand, lookup), operand(n.Low, lookup), operand(n.High, lookup)
		if n.Negated {
			return max(compare(tree.Less, v, low), compare(tree.Greater, v, high))
		}
		return min(compare(tree.GreaterEqual, v, low), compare(tree.LessEqual, v, high))
	case *tree.In:
		v := valueOf(lookup(n.Name))
		if v.kind != kindString {
			return unknown
		}
		return truthOf(n.Set[v.text] != n.Negated)
	case *tree.Like:
		v := valueOf(lookup(n.Name))
		if v.kind == kindNull {
			return unknown
		}
		return truthOf((v.kind == kindString && n.Pattern.Matches(v.text)) != n.Negated)
	case *tree.IsNull:
		return truthOf((lookup(n.Name) == nil) != n.Negated)
	}
	v := operand(n, lookup)
	if v.kind == kindNull {
		return unknown
	}
	return truthOf(v.boolean)
}

func logic(n *tree.Logic, lookup func(string) any) truth {
	decisive := truthOf(n.Operator == tree.Or)
	result := -decisive
	for _, each := range n.Operands {
		t := condition(each, lookup)
		if t == decisive {
			return t
		}
		if t == unknown {
			result = unknown
		}
	}
	return result
}

func operand(n tree.Node, lookup func(string) any) value {
	switch n := n.(type) {
	case *tree.Literal:
		return valueOf(n.Value)
	case *tree.Identifier:
		return valueOf(lookup(n.Name))
	case *tree.Sign:
		// Multiplying keeps the kind, the wrap of the least long and the sign of zero.
		factor := long(1)
		if n.Operator == tree.Minus {
			factor = long(-1)
		}
		return calculate(tree.Times, operand(n.Operand, lookup), factor)
	case *tree.Arithmetic:
		v := operand(n.First, lookup)
		for _, step := range n.Steps {
			v = calculate(step.Operator, v, operand(step.Operand, lookup))
		}
		return v
	}
	t := condition(n, lookup)
	if t == unknown {
		return value{}
	}
	return value{kind: kindBool, boolean: t == yes}
}
