//go:build !wasip1

package sandlot

// put does nothing outside WebAssembly, where there is no host. It lets an editor and `go test` build a plugin's package.
func put(string, []byte) {}
