package selectors

import (
	"cmp"
	"encoding/json"
	"math"
	"reflect"

	tree "github.com/postern/postern/internal/selectortree"
)

type kind uint8

const (
	kindNull kind = iota
	kindBool
	kindString
	kindLong
	kindDouble
	kindOther // a Go value that JMS has no type for
)

func (k kind) numeric() bool { return k == kindLong || k == kindDouble }

// value is an operand, unboxed so that evaluation does not allocate. The zero value is NULL.
type value struct {
	kind    kind
	boolean bool
	long    int64
	double  float64 // set for a long too, as its promotion
	text    string
}

func long(n int64) value     { return value{kind: kindLong, long: n, double: float64(n)} }
func double(f float64) value { return value{kind: kindDouble, double: f} }

func valueOf(v any) value {
	switch v := v.(type) {
	case nil:
		return value{}
	case string:
		return value{kind: kindString, text: v}
	case bool:
		return value{kind: kindBool, boolean: v}
	case int64:
		return long(v)
	case float64:
		return double(v)
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return long(n)
		}
		if f, err := v.Float64(); err == nil {
			return double(f)
		}
		return value{kind: kindOther}
	}
	switch r := reflect.ValueOf(v); {
	case r.CanInt():
		return long(r.Int())
	case r.CanUint():
		if u := r.Uint(); u <= math.MaxInt64 {
			return long(int64(u))
		}
		return double(float64(r.Uint()))
	case r.CanFloat():
		return double(r.Float())
	case r.Kind() == reflect.String:
		return value{kind: kindString, text: r.String()}
	case r.Kind() == reflect.Bool:
		return value{kind: kindBool, boolean: r.Bool()}
	}
	return value{kind: kindOther}
}

// truth is ordered so that AND is min and OR is max.
type truth int8

const (
	no      truth = -1
	unknown truth = 0
	yes     truth = 1
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func compare(operator tree.Operator, a, b value) truth {
	switch {
	case a.kind == kindNull || b.kind == kindNull:
		return unknown
	case a.kind == kindLong && b.kind == kindLong:
		return truthOf(holds(operator, a.long, b.long))
	case a.kind.numeric() && b.kind.numeric():
		return truthOf(holds(operator, a.double, b.double))
	case a.kind != b.kind || a.kind == kindOther:
		return no
	case operator == tree.Equal:
		return truthOf(a == b)
	}
	return truthOf(operator == tree.NotEqual && a != b)
}

func holds[T cmp.Ordered](operator tree.Operator, a, b T) bool {
	switch operator {
	case tree.Equal:
		return a == b
	case tree.NotEqual:
		return a != b
	case tree.Less:
		return a < b
	case tree.LessEqual:
		return a <= b
	case tree.Greater:
		return a > b
	default:
		return a >= b
	}
}

func calculate(operator tree.Operator, a, b value) value {
	switch {
	case !a.kind.numeric() || !b.kind.numeric():
		return value{}
	case a.kind == kindDouble || b.kind == kindDouble:
		return double(apply(operator, a.double, b.double))
	case operator == tree.Divide && b.long == 0:
		return value{}
	}
	return long(apply(operator, a.long, b.long))
}

// apply relies on Go's numbers being Java's: longs wrap and doubles follow IEEE 754.
func apply[T int64 | float64](operator tree.Operator, a, b T) T {
	switch operator {
	case tree.Plus:
		return a + b
	case tree.Minus:
		return a - b
	case tree.Times:
		return a * b
	default:
		return a / b
	}
}
