package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	tree "github.com/postern/postern/internal/selectortree"
	"github.com/postern/postern/selectors"
)

// selectorRoot returns the selector's condition; TRUE for a nil or blank one.
func selectorRoot(s *selectors.Selector) tree.Node {
	if s == nil || (*tree.Tree)(s).Root() == nil {
		return &tree.Literal{Value: true}
	}
	return (*tree.Tree)(s).Root()
}

// compileSelector returns the program that fn.selector_matches runs.
// Programs are stored for ever; internal/functions/selectors.sql defines their form.
func compileSelector(s *selectors.Selector) []byte {
	p := selectorProgram{Version: 1}
	p.compile(selectorRoot(s))
	encoded, err := json.Marshal(p)
	if err != nil {
		panic(err) // a program holds only strings and integers
	}
	return encoded
}

type selectorProgram struct {
	Version int     `json:"version"`
	Code    [][]any `json:"code"`
}

func (p *selectorProgram) emit(instruction ...any) { p.Code = append(p.Code, instruction) }

func (p *selectorProgram) compile(n tree.Node) {
	switch n := n.(type) {
	case *tree.Literal:
		p.emit("push", selectorOperand(n.Value))
	case *tree.Identifier:
		p.emit("get", n.Name)
	case *tree.Logic:
		p.logic(n)
	case *tree.Not:
		p.compile(n.Operand)
		p.emit("not")
	case *tree.Sign:
		p.compile(n.Operand)
		factor := int64(1)
		if n.Operator == tree.Minus {
			factor = -1
		}
		p.emit("push", selectorOperand(factor))
		p.emit(tree.Times)
	case *tree.Arithmetic:
		p.compile(n.First)
		for _, step := range n.Steps {
			p.compile(step.Operand)
			p.emit(step.Operator)
		}
	case *tree.Comparison:
		p.compile(n.Left)
		p.compile(n.Right)
		p.emit(n.Operator)
	case *tree.Between:
		p.compile(n.Operand)
		p.compile(n.Low)
		p.compile(n.High)
		if n.Negated {
			p.emit("outside")
		} else {
			p.emit("between")
		}
	case *tree.In:
		members := make([]string, 0, len(n.Set))
		for member := range n.Set {
			members = append(members, selectorOperand(member))
		}
		slices.Sort(members)
		p.test(n.Name, n.Negated, "in", members)
	case *tree.Like:
		p.test(n.Name, n.Negated, "like", likePieces(&n.Pattern))
	case *tree.IsNull:
		p.test(n.Name, n.Negated, "null")
	}
}

func (p *selectorProgram) logic(n *tree.Logic) {
	p.emit("push", selectorOperand(n.Operator == tree.And))
	exits := make([]int, len(n.Operands))
	for i, operand := range n.Operands {
		p.compile(operand)
		exits[i] = len(p.Code)
		p.emit(strings.ToLower(string(n.Operator)))
	}
	for _, exit := range exits {
		p.Code[exit] = append(p.Code[exit], len(p.Code))
	}
}

func (p *selectorProgram) test(name string, negated bool, instruction ...any) {
	p.emit("get", name)
	p.emit(instruction...)
	if negated {
		p.emit("not")
	}
}

func selectorOperand(value any) string {
	switch v := value.(type) {
	case string:
		if strings.ContainsRune(v, 0) {
			return "s#" + hex.EncodeToString([]byte(v))
		}
		return "s:" + v
	case int64:
		return "l:" + strconv.FormatInt(v, 10)
	case float64:
		return "d:" + strconv.FormatFloat(v, 'g', -1, 64)
	}
	return fmt.Sprint("b:", value)
}

// likePieces spells a pattern for PostgreSQL's LIKE. That recurses once for each
// %, so a pattern with very many is cut into pieces that fit any stack.
func likePieces(pattern *tree.Pattern) []string {
	const segmentsPerPiece = 250
	var pieces []string
	var piece []rune
	for i, segment := range pattern.Segments {
		if i > 0 {
			piece = append(piece, '%')
			if i%segmentsPerPiece == 0 {
				pieces, piece = append(pieces, string(piece)), []rune{'%'}
			}
		}
		for _, c := range segment.Characters {
			switch c {
			case 0:
				return []string{} // no stored string holds NUL
			case tree.AnyCharacter:
				piece = append(piece, '_')
			case '_', '%', '\\':
				piece = append(piece, '\\', c)
			default:
				piece = append(piece, c)
			}
		}
	}
	return append(pieces, string(piece))
}

// indexKey returns the key that fn.message_keys gives a property or
// header whose value is a string, bool, int64 or float64.
func indexKey(name string, value any) int64 {
	data := append(make([]byte, 0, 256), name...)
	switch v := value.(type) {
	case string:
		data = append(append(data, 0, 's'), v...)
	case bool:
		data = strconv.AppendBool(append(data, 0, 'b'), v)
	case int64:
		data = appendNumberKey(data, float64(v))
	case float64:
		data = appendNumberKey(data, v)
	}
	sum := sha256.Sum256(data)
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // A key is any 64 bits.
}

// appendNumberKey takes every number as a double, since that is how a long is
// compared with one: 9007199254740993 equals 9007199254740992.0.
func appendNumberKey(data []byte, f float64) []byte {
	if f == 0 {
		f = 0 // not -0
	}
	return binary.BigEndian.AppendUint64(append(data, 0, 'n'), math.Float64bits(f))
}

// selectorKeys returns clauses of index keys, the smallest first, such that a
// matching message holds at least one key of every clause. It returns nil if the
// selector cannot be narrowed. Holding the keys does not make a message match.
func selectorKeys(s *selectors.Selector) [][]int64 {
	return keyClauses(selectorRoot(s))
}

func keyClauses(n tree.Node) [][]int64 {
	switch n := n.(type) {
	case *tree.Identifier:
		return keyClause(n.Name, true)
	case *tree.Comparison:
		if n.Operator == tree.Equal {
			return append(equalityKeys(n.Left, n.Right), equalityKeys(n.Right, n.Left)...)
		}
	case *tree.In:
		if !n.Negated {
			values := make([]any, 0, len(n.Set))
			for member := range n.Set {
				values = append(values, member)
			}
			return keyClause(n.Name, values...)
		}
	case *tree.Like:
		if literal, ok := n.Pattern.Literal(); ok && !n.Negated {
			return keyClause(n.Name, literal)
		}
	case *tree.Logic:
		if n.Operator == tree.And {
			return conjunctionKeys(n.Operands)
		}
		return disjunctionKeys(n.Operands)
	}
	return nil
}

func equalityKeys(left, right tree.Node) [][]int64 {
	identifier, named := left.(*tree.Identifier)
	literal, fixed := right.(*tree.Literal)
	if !named || !fixed {
		return nil
	}
	return keyClause(identifier.Name, literal.Value)
}

func keyClause(name string, values ...any) [][]int64 {
	switch name {
	case "JMSPriority", "JMSTimestamp", "JMSMessageID", "JMSDeliveryMode", "JMSXUserID", "JMSXDeliveryCount":
		return nil
	}
	keys := make([]int64, len(values))
	for i, value := range values {
		keys[i] = indexKey(name, value)
	}
	slices.Sort(keys)
	return [][]int64{keys}
}

func conjunctionKeys(operands []tree.Node) [][]int64 {
	var clauses [][]int64
	for _, operand := range operands {
		clauses = append(clauses, keyClauses(operand)...)
	}
	return smallestClausesFirst(clauses)
}

// disjunctionKeys unites one clause from each branch. Every such choice is sound,
// and all of them would be exponentially many, so it takes the branches' first
// clauses, then their second, and so on for a few rounds. One round would not do:
// (kind = 'x' AND id = 1) OR (kind = 'x' AND id = 2) would narrow by kind alone.
func disjunctionKeys(operands []tree.Node) [][]int64 {
	const mostRounds = 4
	branches := make([][][]int64, len(operands))
	rounds := 0
	for i, operand := range operands {
		if branches[i] = keyClauses(operand); branches[i] == nil {
			return nil
		}
		rounds = max(rounds, len(branches[i]))
	}
	clauses := make([][]int64, min(rounds, mostRounds))
	for round := range clauses {
		var keys []int64
		for _, branch := range branches {
			keys = append(keys, branch[min(round, len(branch)-1)]...)
		}
		slices.Sort(keys)
		clauses[round] = slices.Compact(keys)
	}
	return smallestClausesFirst(clauses)
}

// smallestClausesFirst keeps clauses of one size in the order they were written.
func smallestClausesFirst(clauses [][]int64) [][]int64 {
	slices.SortStableFunc(clauses, func(a, b []int64) int { return len(a) - len(b) })
	return slices.CompactFunc(clauses, slices.Equal)
}
