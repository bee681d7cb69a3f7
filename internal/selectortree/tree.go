// Package selectortree is the parsed form of a selector, shared by package
// selectors, which builds and evaluates it, and pgstore, which compiles it.
package selectortree

// Tree is the underlying type of selectors.Selector. Converting a pointer is
// the only way to the nodes, and only this module can name the type.
type Tree struct {
	root Node
	text string
}

// New returns the tree that text was parsed into.
func New(root Node, text string) *Tree { return &Tree{root: root, text: text} }

// Root returns the condition, or nil for a blank selector.
func (t *Tree) Root() Node { return t.root }

// Text returns the selector as it was written.
func (t *Tree) Text() string { return t.text }

// Node is an expression. Chains of one precedence are flat, so the depth of a
// tree is bounded by the nesting of its text and recursion over it is safe.
type Node interface{ node() }

// Operator is an operator in its canonical spelling.
type Operator string

// The operators.
const (
	Or           Operator = "OR"
	And          Operator = "AND"
	Equal        Operator = "="
	NotEqual     Operator = "<>"
	Less         Operator = "<"
	LessEqual    Operator = "<="
	Greater      Operator = ">"
	GreaterEqual Operator = ">="
	Plus         Operator = "+"
	Minus        Operator = "-"
	Times        Operator = "*"
	Divide       Operator = "/"
)

// Literal holds a string, bool, int64 or finite float64.
type Literal struct{ Value any }

// Identifier names a header or a property.
type Identifier struct{ Name string }

// Logic joins two or more conditions with And or with Or.
type Logic struct {
	Operator Operator
	Operands []Node
}

// Not negates a condition.
type Not struct{ Operand Node }

// Sign is a unary Plus or Minus. Its operand is never a literal.
type Sign struct {
	Operator Operator
	Operand  Node
}

// Arithmetic applies one or more steps of equal precedence, left to right.
type Arithmetic struct {
	First Node
	Steps []Step
}

// Step is an operator of an Arithmetic and its right operand.
type Step struct {
	Operator Operator
	Operand  Node
}

// Comparison is one of = <> < <= > >=.
type Comparison struct {
	Operator    Operator
	Left, Right Node
}

// Between is [NOT] BETWEEN.
type Between struct {
	Negated            bool
	Operand, Low, High Node
}

// In is [NOT] IN.
type In struct {
	Negated bool
	Name    string
	Set     map[string]bool
}

// Like is [NOT] LIKE.
type Like struct {
	Negated bool
	Name    string
	Pattern Pattern
}

// IsNull is IS [NOT] NULL.
type IsNull struct {
	Negated bool
	Name    string
}

func (*Literal) node()    {}
func (*Identifier) node() {}
func (*Logic) node()      {}
func (*Not) node()        {}
func (*Sign) node()       {}
func (*Arithmetic) node() {}
func (*Comparison) node() {}
func (*Between) node()    {}
func (*In) node()         {}
func (*Like) node()       {}
func (*IsNull) node()     {}
