package auth

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// claims are a token's, or those nested in one of them.
type claims map[string]any

// grant returns the scopes in the claim that is named, or else in scope and scp. If none of them is
// Postern's, hint says where else they may be.
func (c claims) grant(named string) (scopes Scopes, hint string) {
	names := []string{"scope", "scp"}
	if named != "" {
		names = []string{named}
	}
	for _, name := range names {
		scopes = append(scopes, scopesIn(c.get(name))...)
	}
	if slices.ContainsFunc(scopes, isScope) {
		return scopes, ""
	}
	hint = "The token has none of Postern's scopes in " + strings.Join(names, " or ")
	if other := c.findScopes(); other != "" {
		return scopes, fmt.Sprintf("%s, but seems to in %.200q, which the gateway's --oidc-scope-claim can name", hint, other)
	}
	return scopes, hint + "; the gateway's --oidc-scope-claim can name another claim"
}

// get takes a claim's name, which may have dots, or else a path such as realm_access.roles.
func (c claims) get(name string) any {
	if value, ok := c[name]; ok {
		return value
	}
	outer, inner, _ := strings.Cut(name, ".")
	if nested, ok := c[outer].(map[string]any); ok {
		return claims(nested).get(inner)
	}
	return nil
}

// findScopes returns the name or path of an array that holds one of Postern's scopes, or "".
func (c claims) findScopes() string {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		switch value := c[name].(type) {
		case []any:
			if slices.ContainsFunc(scopesIn(value), isScope) {
				return name
			}
		case map[string]any:
			if inner := claims(value).findScopes(); inner != "" {
				return name + "." + inner
			}
		}
	}
	return ""
}

// scopesIn splits a string at its spaces, but not an array's entries: the role "billing admin" is not admin.
func scopesIn(claim any) (scopes Scopes) {
	switch claim := claim.(type) {
	case string:
		return strings.Fields(claim)
	case []any:
		for _, entry := range claim {
			if scope, ok := entry.(string); ok {
				scopes = append(scopes, scope)
			}
		}
	}
	return scopes
}

func isScope(text string) bool { return checkScope(text) == nil }
