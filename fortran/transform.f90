!> Between a field's modes and its values on a grid, one axis at a time.
!>
!> Along an axis this is a table, a Fourier transform and a table. The tables, which
!> pyspde/pseudospectral/axes.py builds, hold all that depends on the boundary and on derivatives.
!> With one axis, a state is eight replications side by side; with more, it is one replication.
!> Threads share the work if all of a team call, and no result depends on their number.
module spde_transform
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_fourier, only: fourier
   use spde_random, only: lanes
   use spde_tape, only: tape, read_integer, read_integers, read_reals
   implicit none (type, external)
   private
   public :: transform, read_transform, to_grid, to_modes, multiply_arrays

   integer, parameter :: forth = 1, back = 2

   type :: axis
      integer(int64) :: lines, modes
      integer(int64), pointer, contiguous :: radices(:), sources(:), slots(:)
      real(real64), pointer, contiguous :: roots(:), weights(:), signs(:)
   end type axis

   !> It serves one direction. `factors` multiply the modes, and the rest is shared scratch space.
   type :: transform
      integer(int64) :: dimension
      type(axis) :: axes(3)
      real(real64), pointer, contiguous :: factors(:), left(:), right(:), blocks(:)
   end type transform

contains

   subroutine read_transform(source, shared, map)
      type(tape), intent(inout) :: source
      type(tape), value :: shared
      type(transform), intent(out) :: map
      integer(int64) :: i

      call read_reals(shared, map%left)
      call read_reals(shared, map%right)
      call read_reals(shared, map%blocks)
      call read_reals(source, map%factors)
      call read_integer(source, map%dimension)
      do i = 1, map%dimension
         call read_integer(source, map%axes(i)%lines)
         call read_integer(source, map%axes(i)%modes)
         call read_integers(source, map%axes(i)%radices)
         call read_integers(source, map%axes(i)%sources)
         call read_integers(source, map%axes(i)%slots)
         call read_reals(source, map%axes(i)%roots)
         call read_reals(source, map%axes(i)%weights)
         call read_reals(source, map%axes(i)%signs)
      end do
   end subroutine read_transform

   subroutine to_grid(map, modes, values)
      type(transform), intent(in) :: map
      real(real64), intent(in), contiguous :: modes(:)
      real(real64), intent(inout), contiguous :: values(:)

      call multiply_arrays(size(modes, kind=int64), map%factors, modes, map%left, .false.)
      select case (map%dimension)
      case (1)
         call along(map, 1, forth, map%left, values)
      case (2)
         call along(map, 1, forth, map%left, map%right)
         call along(map, 2, forth, map%right, values)
      case default
         call along(map, 1, forth, map%left, map%right)
         call along(map, 2, forth, map%right, map%left)
         call along(map, 3, forth, map%left, values)
      end select
   end subroutine to_grid

   !> Unless `adding`, what `modes` held is replaced.
   subroutine to_modes(map, values, modes, adding)
      type(transform), intent(in) :: map
      real(real64), intent(in), contiguous :: values(:)
      real(real64), intent(inout), contiguous :: modes(:)
      logical, intent(in) :: adding

      select case (map%dimension)
      case (1)
         call along(map, 1, back, values, map%left)
      case (2)
         call along(map, 2, back, values, map%right)
         call along(map, 1, back, map%right, map%left)
      case default
         call along(map, 3, back, values, map%left)
         call along(map, 2, back, map%left, map%right)
         call along(map, 1, back, map%right, map%left)
      end select
      ! What an earlier transform left in the padding may not be finite.
      !$omp single
      map%left(map%axes(1)%lines*map%axes(1)%modes + 1:size(modes)) = 0
      !$omp end single
      call multiply_arrays(size(modes, kind=int64), map%factors, map%left, modes, adding)
   end subroutine to_modes

   subroutine multiply_arrays(n, a, b, total, adding)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: a(n), b(n)
      real(real64), intent(inout) :: total(n)
      logical, value :: adding
      integer(int64) :: i

      !$omp do simd schedule(static)
      do i = 1, n
         if (adding) then
            total(i) = total(i) + a(i)*b(i)
         else
            total(i) = a(i)*b(i)
         end if
      end do
   end subroutine multiply_arrays

   !> One pass. If the lines do not fill their last block, it overlaps the one before.
   subroutine along(map, i, direction, before, after)
!$    use omp_lib, only: omp_get_thread_num
      type(transform), intent(in) :: map
      integer, intent(in) :: i, direction
      real(real64), intent(in), contiguous :: before(:)
      real(real64), intent(inout), contiguous :: after(:)
      integer(int64) :: length, points, own, part, first

      associate (a => map%axes(i))
         length = size(a%roots, kind=int64)
         points = size(a%slots, kind=int64)
         own = 0
!$       own = omp_get_thread_num()*2*lanes*length
         ! One thread takes both of the blocks that overlap.
         !$omp do schedule(static)
         do part = 0, max(a%lines/lanes, 1_int64) - 1
            first = part*lanes
            call one_block()
            first = a%lines - lanes
            if (part*lanes < first .and. first < (part + 1)*lanes) call one_block()
         end do
      end associate
   contains
      subroutine one_block()
         associate (a => map%axes(i), staged => map%blocks(own + 1:own + lanes*length), &
                    buffer => map%blocks(own + lanes*length + 1:own + 2*lanes*length))
            if (direction == forth) then
               call synthesise(a, i > 1, first, length, points, before, after, staged, buffer)
            else
               call analyse(a, i > 1, first, length, points, before, after, staged, buffer)
            end if
         end associate
      end subroutine one_block
   end subroutine along

   !> The eight lines after `first`, or all of fewer. Modes are (line, mode), or if `turned`,
   !> (mode, line), which brings the next axis to the front.
   pure subroutine synthesise(a, turned, first, length, points, modes, values, staged, buffer)
      type(axis), intent(in) :: a
      logical, intent(in) :: turned
      integer(int64), intent(in) :: first, length, points
      real(real64), intent(in) :: modes(a%lines*a%modes)
      real(real64), intent(inout) :: values(a%lines, points)
      real(real64), intent(inout) :: staged(lanes, length), buffer(lanes, length)
      integer(int64) :: l

      if (a%lines < lanes) then
         staged(:, :a%modes) = 0
         do l = 1, a%lines
            if (turned) then
               staged(l, :a%modes) = modes((l - 1)*a%modes + 1:l*a%modes)
            else
               staged(l, :a%modes) = modes(l::a%lines)
            end if
         end do
      else if (turned) then
         call interleave(a%modes, modes(first*a%modes + 1:), staged)
      end if
      if (turned .or. a%lines < lanes) then
         call combine(length, a%sources, a%weights, lanes, lanes*a%modes, staged, lanes, &
                      lanes*length, buffer)
      else
         call combine(length, a%sources, a%weights, a%lines, size(modes, kind=int64) - first, &
                      modes(first + 1:), lanes, lanes*length, buffer)
      end if
      call fourier(length/2, a%radices, a%roots, buffer, staged)
      if (a%lines < lanes) then
         do l = 1, a%lines
            values(l, :) = a%signs*buffer(l, a%slots)
         end do
      else
         call gather(a%lines, points, first, length, a%slots, a%signs, buffer, values)
      end if
   end subroutine synthesise

   !> The transpose of `synthesise`.
   pure subroutine analyse(a, turned, first, length, points, values, modes, staged, buffer)
      type(axis), intent(in) :: a
      logical, intent(in) :: turned
      integer(int64), intent(in) :: first, length, points
      real(real64), intent(in) :: values(a%lines, points)
      real(real64), intent(inout) :: modes(a%lines*a%modes)
      real(real64), intent(inout) :: staged(lanes, length), buffer(lanes, length)
      integer(int64) :: l

      if (a%lines < lanes .or. points < length) buffer = 0
      if (a%lines < lanes) then
         do l = 1, a%lines
            buffer(l, a%slots) = a%signs*values(l, :)
         end do
      else
         call scatter(a%lines, points, first, length, a%slots, a%signs, values, buffer)
      end if
      call fourier(length/2, a%radices, a%roots, buffer, staged)
      if (turned .or. a%lines < lanes) then
         call combine(a%modes, a%sources, a%weights, lanes, lanes*length, buffer, lanes, &
                      lanes*a%modes, staged)
      else
         call combine(a%modes, a%sources, a%weights, lanes, lanes*length, buffer, a%lines, &
                      size(modes, kind=int64) - first, modes(first + 1:))
      end if
      if (a%lines < lanes) then
         do l = 1, a%lines
            if (turned) then
               modes((l - 1)*a%modes + 1:l*a%modes) = staged(l, :a%modes)
            else
               modes(l::a%lines) = staged(l, :a%modes)
            end if
         end do
      else if (turned) then
         call separate(a%modes, staged, modes(first*a%modes + 1:))
      end if
   end subroutine analyse

   !> With pointers in the loop in place of plain arrays, gfortran may not vectorise these two.
   pure subroutine gather(lines, points, first, length, slots, signs, buffer, values)
      integer(int64), value :: lines, points, first, length
      integer(int64), intent(in) :: slots(points)
      real(real64), intent(in) :: signs(points), buffer(lanes, length)
      real(real64), intent(inout) :: values(lines, points)
      real(real64) :: factor
      integer(int64) :: k, l, slot

      do k = 1, points
         slot = slots(k)
         factor = signs(k)
         !$omp simd
         do l = 1, lanes
            values(first + l, k) = factor*buffer(l, slot)
         end do
      end do
   end subroutine gather

   pure subroutine scatter(lines, points, first, length, slots, signs, values, buffer)
      integer(int64), value :: lines, points, first, length
      integer(int64), intent(in) :: slots(points)
      real(real64), intent(in) :: signs(points), values(lines, points)
      real(real64), intent(inout) :: buffer(lanes, length)
      real(real64) :: factor
      integer(int64) :: k, l, slot

      do k = 1, points
         slot = slots(k)
         factor = signs(k)
         !$omp simd
         do l = 1, lanes
            buffer(l, slot) = factor*values(first + l, k)
         end do
      end do
   end subroutine scatter

   !> Each row of y is a sum of four rows of x, whose numbers count from 0.
   pure subroutine combine(rows, sources, weights, x_stride, x_size, x, y_stride, y_size, y)
      integer(int64), intent(in) :: rows, sources(4, rows), x_stride, x_size, y_stride, y_size
      real(real64), intent(in) :: weights(4, rows), x(x_size)
      real(real64), intent(inout) :: y(y_size)
      integer(int64) :: row, l

      do row = 1, rows
         !$omp simd
         do l = 1, lanes
            y(l + (row - 1)*y_stride) = weights(1, row)*x(l + sources(1, row)*x_stride) &
                                        + weights(2, row)*x(l + sources(2, row)*x_stride) &
                                        + weights(3, row)*x(l + sources(3, row)*x_stride) &
                                        + weights(4, row)*x(l + sources(4, row)*x_stride)
         end do
      end do
   end subroutine combine

   pure subroutine interleave(n, lines, packed)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: lines(n, lanes)
      real(real64), intent(out) :: packed(lanes, n)
      integer(int64) :: k

      !$omp simd
      do k = 1, n
         packed(:, k) = lines(k, :)
      end do
   end subroutine interleave

   pure subroutine separate(n, packed, lines)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: packed(lanes, n)
      real(real64), intent(out) :: lines(n, lanes)
      integer(int64) :: k

      !$omp simd
      do k = 1, n
         lines(k, :) = packed(:, k)
      end do
   end subroutine separate

end module spde_transform
