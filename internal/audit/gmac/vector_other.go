//go:build !amd64

package gmac

var hasVectorKernel = false

func sumProducts(*[BlockSize]byte, *[elementCount]element) element {
	panic("gmac: sumProducts requires hasVectorKernel")
}
