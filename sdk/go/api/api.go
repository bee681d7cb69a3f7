// Package api is the client that oapi-codegen generates from Postern's OpenAPI
// document: a type for every schema and a method for every route. Most programs
// start with package postern, whose Connection.API returns one that fails over.
//
// ClientInterface and ClientWithResponsesInterface gain methods with each new route. A type
// that stands in for one of them, as in a test, should embed it.
package api

//go:generate go run github.com/oapi-codegen/oapi-codegen/v2/cmd/oapi-codegen@v2.9.0 -config oapi-codegen.yaml ../../../openapi/openapi.json
