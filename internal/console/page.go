package console

import (
	"embed"

	"github.com/labstack/echo/v5"
)

// pageFiles are the console's static files. They contain no data, so they are served without authentication.
//
//go:embed page
var pageFiles embed.FS

// contentSecurityPolicy restricts scripts, styles and connections to this origin, and forbids HTML string sinks and
// framing.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// registerPageRoutes serves the static files, and sets the security headers on every response. CSRF is not possible,
// because the token is sent only in a header that the page's script sets.
func registerPageRoutes(e *echo.Echo) {
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(ctx *echo.Context) error {
			header := ctx.Response().Header()
			header.Set("Content-Security-Policy", contentSecurityPolicy)
			header.Set("Cross-Origin-Resource-Policy", "same-origin")
			header.Set("X-Content-Type-Options", "nosniff")
			header.Set("Referrer-Policy", "no-referrer")
			header.Set("Cache-Control", "no-store")
			return next(ctx)
		}
	})
	e.FileFS("/", "page/index.html", pageFiles)
	e.FileFS("/icon.svg", "page/icon.svg", pageFiles)
	e.StaticFS("/css/", echo.MustSubFS(pageFiles, "page/css"))
	e.StaticFS("/js/", echo.MustSubFS(pageFiles, "page/js"))
}
