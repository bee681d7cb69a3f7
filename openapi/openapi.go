// Package openapi is the home of openapi.json, the description of the HTTP API
// that the SDKs are generated from. The routes in package httpapi are its source.
package openapi

//go:generate go run ./internal/generate
