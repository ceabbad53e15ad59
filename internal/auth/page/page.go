// Package page renders the HTML pages of the MCP listener in one layout, with one set of security headers.
package page

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"sync"

	"mcp-guardian/internal/visible"
)

var (
	//go:embed layout.html
	layoutText string
	//go:embed style.css
	styleText string
	//go:embed copy.js
	scriptText string
)

// getContentSecurityPolicy allows only the layout's inline style and script. It has no form-action, because
// browsers apply that to the redirects that follow a form, which lead to providers and clients.
var getContentSecurityPolicy = sync.OnceValue(func() string {
	return "default-src 'none'; style-src " + formatHashSource(styleText) + "; script-src " + formatHashSource(scriptText) +
		"; img-src data:; base-uri 'none'; frame-ancestors 'none'"
})

func formatHashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// A Template is the body of a page.
type Template struct {
	getParsed func() *template.Template
}

// NewTemplate returns the template with the html/template source body, which is parsed on first use. The body can
// call "visible" on untrusted text to escape its invisible characters.
func NewTemplate(body string) *Template {
	return &Template{sync.OnceValue(func() *template.Template {
		layout := template.New("layout").Funcs(template.FuncMap{"visible": visible.EscapeText})
		template.Must(template.Must(layout.Parse(layoutText)).New("body").Parse(body))
		return layout
	})}
}

type layoutData struct {
	Title  string
	Style  template.CSS
	Script template.JS
	Body   any
}

// Render responds with the page. title is also its heading, and data is the dot of the body.
func (t *Template) Render(w http.ResponseWriter, status int, title string, data any) {
	var out bytes.Buffer
	err := t.getParsed().Execute(&out, layoutData{title, template.CSS(styleText), template.JS(scriptText), data})
	if err != nil {
		http.Error(w, "The page cannot be rendered: "+err.Error(), http.StatusInternalServerError)
		return
	}
	setSecurityHeaders(w.Header())
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = out.WriteTo(w) // fails only if the browser has disconnected
}

var errorTemplate = NewTemplate(`<section class="card"><p role="alert">{{visible .}}</p></section>`)

// RenderError responds with a page that shows message as text.
func RenderError(w http.ResponseWriter, status int, title, message string) {
	errorTemplate.Render(w, status, title, message)
}

// Redirect responds with 303 and the security headers of a page.
func Redirect(w http.ResponseWriter, location string) {
	setSecurityHeaders(w.Header())
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

func setSecurityHeaders(header http.Header) {
	header.Set("Content-Security-Policy", getContentSecurityPolicy())
	header.Set("X-Frame-Options", "DENY")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin") // no-referrer would make a form send "Origin: null"
	header.Set("Cache-Control", "no-store")
}
