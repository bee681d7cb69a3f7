package migrate

// pgtest imports this package, so the tests live outside it.
var (
	UpFrom      = up
	CheckServer = checkServer
)
