// Usage: go run . URL, in a folder with examples/ and the generated package in client/.
// The generator splits a form's JSON part into fields, so tensors go as base64.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"os"

	opwright "journey/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func answer[T, R any](value T, _ R, err error) T {
	return must(value, err)
}

func save(path string, tensor opwright.TensorSpec) {
	must(0, os.WriteFile(path, must(base64.StdEncoding.DecodeString(tensor.GetNpy())), 0o644))
}

func main() {
	configuration := opwright.NewConfiguration()
	configuration.Servers = opwright.ServerConfigurations{{URL: os.Args[1]}}
	client := opwright.NewAPIClient(configuration)
	keyed := context.WithValue(context.Background(), opwright.ContextAccessToken, os.Getenv("OPWRIGHT_API_KEY"))

	image := opwright.TensorSpec{}
	image.SetNpy(base64.StdEncoding.EncodeToString(must(os.ReadFile("examples/image.npy"))))
	call := opwright.Pool2dCall{
		Params: &opwright.Pool2dParams{
			Kind:    opwright.POOLKIND_MAX,
			Window:  opwright.Pool2dParamsWindow{Int32: opwright.PtrInt32(2)},
			Strides: &opwright.Pool2dParamsStrides{ArrayOfInt32: &[]int32{2, 2}},
		},
		Inputs: &opwright.Pool2dInputs{Input: &image},
	}
	status := answer(client.PoolingAPI.ValidatePool2d(keyed).Pool2dCall(call).Execute())
	fmt.Println(status.GetOutputs()["output"].Shape)
	save("pooled.npy", answer(client.PoolingAPI.ComputePool2dJson(keyed).Pool2dCall(call).Execute()).GetOutputs()["output"])

	call.Inputs = &opwright.Pool2dInputs{Input: &opwright.TensorSpec{Npy: opwright.PtrString("AAAA")}}
	_, _, err := client.PoolingAPI.ComputePool2dJson(keyed).Pool2dCall(call).Execute()
	var refused *opwright.GenericOpenAPIError
	if errors.As(err, &refused) {
		fmt.Println(refused.Model().(opwright.Status).Violations[0].Rule)
	}

	answer(client.ModelsAPI.PutModel(keyed, "go").File(must(os.Open("examples/graph.json"))).Execute())
	run := opwright.Call{}
	run.SetInputs(map[string]opwright.TensorSpec{"image": image})
	save("scores.npy", answer(client.ModelsAPI.ComputeModelJson(keyed, "go").Call(run).Execute()).GetOutputs()["scores"])
}
