"""Lists what a trace may use and still be stored. With anything else, the frame is bypassed.

tests/contract/test_frame_policy.py names each listed class and handler that a release adds or
changes. docs/porting.md says how to audit one.
"""

import operator


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These stand for opaque objects and their classes. The last two are the names from torch 2.14.
OPAQUE_VARIABLES = _names("TorchScriptObject OpaqueObjectClass CustomClassObject CustomClass")
# These VariableTracker classes, named without "Variable", learn of the process only through
# sources, the objects that they hold and the calls that `watch_calls` records.
VARIABLES = OPAQUE_VARIABLES | _names(
    # Values. The bare VariableTracker stands for an `object()`.
    """
    Constant IntConstant BoolConstant FloatConstant ComplexConstant StrConstant BytesConstant
    NoneConstant EllipsisConstant Enum FakeId LazyTracker LazyConstant ComputedLazyConstant
    ConstantLike TorchVersion NumpyDType Typing Object Sentinel Null Deleted Cell NewGlobal
    StringFormat Unknown DelayGraphBreak WeakRef ContextVar PythonModule Super GetAttr CallMethod
    Tracker Tensor SymNode NumpyNdarray UnspecializedPython FakeItem UntypedStorage SDPAParams
    """
    # Containers and iterators.
    """
    List Tuple Size NamedTuple StructSequence Deque Range Slice ByteArray ConstDict OrderedDict
    DefaultDict DunderDict MappingProxy NNModuleHooksDict DictKeys DictValues DictItems DictKeySet
    Set Frozenset OrderedSet OrderedSetClass Itertools ObjectIterator RepeatIterator CountIterator
    Zip ZipLongest Map Filter Chain DictIterator DictKeysIterator DictValuesIterator
    DictItemsIterator OrderedDictItemsIterator SetIterator ListIterator ListReverseIterator
    TupleIterator RangeIterator DequeIterator DequeReverseIterator ByteArrayIterator
    """
    # Functions and descriptors.
    """
    Builtin Type DictBuiltin IterBuiltin ListBuiltin GetAttrBuiltin HasAttrBuiltin SetAttrBuiltin
    ByteArrayBuiltin IntBuiltin FloatBuiltin ComplexBuiltin BoolBuiltin StrBuiltin BytesBuiltin
    TupleBuiltin SetBuiltin FrozenSetBuiltin UserFunction UserMethod NestedUserFunction
    WrappedUserFunction WrappedUserMethod WrappedNestedUserFunction WrapperUserFunction
    WrapperUserMethod FunctionWrapper LruCacheWrapper SkipFunction WrappedSkipFunction
    PolyfilledFunction SysFunction FunctoolsPartial FunctoolsWraps InspectSignature Inspect Lambda
    LocalGeneratorObject LocalGeneratorFunction ContextlibContextManagerLocalGeneratorObject
    FunctionDecoratedByContextlibContextManager TreeMapOnlyFunction PyTreeGetNodeTypeFunction
    PyTreeTreeIsLeafFunction SparseTensorCreationSkip BuiltinMethod BoundBuiltinMethod
    MethodWrapper WrapperDescriptor MethodDescriptor WrappedMethodDescriptor ClassMethodDescriptor
    StaticMethod ClassMethod ClassAttrClassMethod MemberDescriptor GetSetDescriptor Property
    TupleGetter TorchInGraphFunction TorchCtxManagerClass Numpy Debugging IgnoredFunction
    LoggingLogger
    """
    # Objects and exceptions.
    """
    UserDefinedClass UserDefinedEnumClass UserDefinedExceptionClass UserDefinedObject
    UserDefinedExceptionObject UserDefinedConstant UserDefinedInt UserDefinedFloat UserDefinedStr
    UserDefinedComplex UserDefinedList UserDefinedTuple UserDefinedDeque UserDefinedSet
    UserDefinedFrozenset UserDefinedDict UserDefinedOrderedDict UserDefinedDefaultDict
    MutableMapping FrozenDataClass SimpleNamespace RemovableHandle UnspecializedNNModule
    UnspecializedBuiltinNNModule FSDPManagedNNModule WorldMetaClass RandomClass Exception
    StopIteration AttributeError NameError Traceback FrameSummary Frame
    """
    # Context managers, whose state at the frame's start is in its key.
    """
    GenericContextWrapping WithEnterFunction WithExitFunction NullContext GradMode InferenceMode
    AutocastMode SDPAKernel TorchFunctionDisable TorchFunctionMode TorchFunctionModeStack
    CatchWarningsCtxManager ProfilerContext ProfilerRecordFunctionContext RecordFunction
    DisabledSavedTensorsHooks PreserveVersionContext
    DynamoConfigPatch ErrorOnGraphBreak CUDADevice Stream CudaStream DualLevelContextManager
    SetFwdGradEnabledContextManager GradInplaceRequiresGradCtxManager GradIncrementNestingCtxManager
    JvpIncrementNestingCtxManager VmapIncrementNestingCtxManager RepararametrizeModuleContext
    FxTracebackAnnotate
    """
    # Operators whose subgraphs Dynamo traces as it does the frame.
    """
    AutogradFunction AutogradFunctionContext AutogradFunctionApply CheckpointHigherOrder
    CondHigherOrder WhileLoopHigherOrder MapHigherOrder ScanHigherOrder AssociativeScanHigherOrder
    WrapHigherOrder WrapWithSetGradEnabledHigherOrder WrapWithAutocastHigherOrder
    InvokeSubgraphHigherOrder FunctorchHigherOrder FunctionalCall ReparametrizeModuleCall
    FlexAttentionHigherOrder TraceWrappedHigherOrderOperator
    """
    # Each of these has a probe or a check of its own.
    """
    Optimizer Comptime TritonKernel TensorWithTFOverride TensorSubclass CollectiveFunctionRewrite
    OptimizerCapturable AutogradEngine TMADescriptorStable CreateTMADescriptorStable
    """
    # Torch 2.11 has these in place of opaque objects.
    """
    DeviceMesh ProcessGroup Placement PlacementClass
    """
)
# The results of these handlers, named without "handle_", follow from their arguments and the
# frame's key. Those that bake in a size's hint or a counter, or that set state, are left out.
TORCH_HANDLERS = _names(
    """
    accumulate_grad_ addcdiv are_deterministic_algorithms_enabled assert ceil check
    autocast_decrement_nesting autocast_increment_nesting
    check_tensor_all check_with cudnn_is_acceptable elementwise_dtypes enter_dual_level
    enter_inference_mode exit_dual_level exit_inference_mode floor fma foreach_pow_scalar
    from_numpy full functorch_autograd_grad functorch_peek_interpreter_stack gcd
    get_current_dispatch_mode_stack get_default_nowrap_functions get_stack_at
    grad_decrement_nesting grad_increment_nesting group_tensors_by_device_and_dtype guard_or_false
    guard_or_true guard_scalar guard_size_oblivious has_free_unbacked_symbols has_static_value
    has_torch_function infer_size inplace_foreach_lerp_scalar is_floating_point is_grad_enabled
    is_inference_mode_enabled is_tensor is_torch_function_all_disabled is_torch_function_enabled
    is_torch_function_mode_enabled jit_annotate jvp_decrement_nesting jvp_increment_nesting lcm
    len_torch_function math_2 ntuple numel one_hot pop_torch_function push_torch_function radians
    sdpa_params set_autocast_cache_enabled set_autocast_dtype set_autocast_enabled
    set_inplace_requires_grad_allowed set_tensor_requires_grad statically_known_false
    statically_known_true sumprod sym_and sym_or sym_size sym_stride synchronize
    tensor_size_rewrites tensor_split torch_compile torch_tensor trunc unsafe_set_version_counter
    from_local handle_torch_function skip_one_hop_torch_function wrap_triton
    """
)
# These ask the process, so a reader makes the call again.
REPLAYED_TORCH_HANDLERS = _names(
    "constant_processgroup_functions get_device_module tracing_state_functions"
)

# These builtins see only their arguments, the frame's variables, and what `guard_digests` covers.
BUILTINS = frozenset(operator.__all__) | _names(
    """
    abs all any ascii bin bool bytearray bytes callable cast chr classmethod complex delattr dict
    dir divmod enumerate filter float format frozenset getattr hasattr hash hex id int isinstance
    issubclass iter len list locals map max memoryview min next object oct ord pow property range
    repr reversed round set setattr slice sorted staticmethod str sum super tuple type vars zip
    """
)


def variable_name(class_name: str) -> str:
    return class_name.replace("Variable", "")


def handler_name(function_name: str) -> str:
    return function_name.removeprefix("handle_")
